"""Whether a file that does not read as DICOM is an ordinary stray, or may be what is left of a mask or slice."""

import re

from lesionwise.imaging.files import path_parts

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".7z", ".rar", ".dcm.gz")
_DICOM_NAME = re.compile(r".*\.(dcm|dicom|dic|ima|rtss|rtstruct)(\.[^.]*)?", re.IGNORECASE)
_ORDINARY_NAME = re.compile(
    r"dicomdir|dirfile|readme.*|licen[cs]e|version|lockfile|_?(success|done|complete)|icon\r"
    r"|.*\.(txt|md|log|lock|done|csv|tsv|xlsx?|docx?|pdf|rtf|json|xml|ya?ml|html?|css|js|ini|inf|cfg|db|md5|sha\d+"
    r"|png|jpe?g|gif|bmp|tiff?|ico|exe|dll|jar|bat|sh|py|m|r|mat|np[yz]|nii|nii\.gz|nrrd|mh[ad]|raw|tcia)",
    re.IGNORECASE,
)
_OTHER_FORMATS = (b"\x7fELF", b"MZ", b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"\xcf\xfa\xed\xfe", b"SQLite")
# What a failed download leaves under the file's name: an error page, or a pointer to the content.
_PLACEHOLDER = re.compile(rb"\s*(<!doctype html|<html|<\?xml[^>]*>\s*<error|version \S+git-lfs)", re.IGNORECASE)
_DICOM_UID = b"1.2.840.10008."


def is_archive(path: str) -> bool:
    return path.lower().endswith(_ARCHIVES)


def is_ordinary_name(path: str) -> bool:
    return bool(_ORDINARY_NAME.fullmatch(path_parts(path)[-1]))


def may_have_been_dicom(path: str, start: bytes) -> bool:
    """From its name and its first bytes. DICOM files often have no extension, or a UID for a name."""
    name = path_parts(path)[-1]
    if is_ordinary_name(name):
        return False
    if _DICOM_NAME.fullmatch(name) or not start[:128].strip(b"\0"):
        return True
    is_text = not re.search(rb"[\x00-\x08\x0e-\x1a]", start) or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    if (is_text and not _PLACEHOLDER.match(start)) or start.startswith(_OTHER_FORMATS):
        return False
    has_extension = re.search(r"\.[a-z]\w{0,7}$", name, re.IGNORECASE)
    return _DICOM_UID in start or not has_extension or name.lower().endswith(".seg")
