"""Whether a file that does not read as DICOM is an ordinary stray, or may be what is left of a mask or slice."""

import re

from lesionwise.imaging.files import path_parts

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".7z", ".rar", ".dcm.gz")
# Perhaps with what a download in progress, or a copy, adds. A sidecar adds something else.
_DICOM_NAME = re.compile(
    r".*\.(dcm|dicom|dic|ima|rtss|rtstruct|seg)(\.(\d+|\w*part\w*|\w*download|te?mp|gz|bz2|xz))?", re.IGNORECASE
)
_ORDINARY_NAME = re.compile(
    r"dicomdir|dirfile|readme.*|licen[cs]e|version|lockfile|_?(success|done|complete)|icon\r|autorun|~\$.*"
    r"|.*(@syno(eastream|resource)|zone\.identifier|com\.(dropbox|apple)\.[\w.]+)(:\$data)?"
    r"|.*\.(txt|md|log|lock|done|csv|tsv|xlsx?|docx?|pdf|rtf|json|xml|ya?ml|html?|css|js|ini|inf|cfg|db|md5|sha\d+"
    r"|crc|sfv|par2|xmp|meta|lnk|url|properties|config|manifest|plist|chm|ttf|pak|class|so|dylib"
    r"|png|jpe?g|gif|bmp|tiff?|ico|exe|dll|jar|bat|sh|py|m|r|mat|np[yz]|nii|nii\.gz|nrrd|nhdr|mh[ad]|z?raw|tcia)",
    re.IGNORECASE,
)
_OTHER_FORMATS = (
    *(b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"SQLite"),
    *(b"\x00\x05\x16\x07", b"\xd0\xcf\x11\xe0", b"bplist"),  # AppleDouble; Windows' and Apple's containers
)
# With no extension, a slice or mask is named by a number, a code or its kind, and a program's file by a word.
_NUMBERED_OR_MASK = re.compile(r"\d|^[A-F]{8}$|(?i:seg|mask|struct|contour|rtss|^rs|tumou?r|lesion|gtv|^im(g|age)?$)")
_PLAINLY_DICOM = re.compile(r"[A-Z_]{0,6}[\d._-]{3,}|seg|rtss|rtstruct", re.IGNORECASE)
_PROGRAM = re.compile(r".*\.(exe|dll|jar|so|dylib|msi)", re.IGNORECASE)
_PROGRAM_FOLDER = re.compile(r".*viewer.*|j(re|dk|ava)[\d._-]*|.*\.app|bin|lib", re.IGNORECASE)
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
    return _DICOM_UID in start or (not has_extension and (is_text or bool(_NUMBERED_OR_MASK.search(name))))


def is_program(name: str) -> bool:
    return bool(_PROGRAM.fullmatch(name))


def is_part_of_a_program(path: tuple[str, ...], *, beside_a_program: bool) -> bool:
    """For a file's `path` from a folder of scans, through subfolders that hold no DICOM."""
    *folders, name = path
    if _DICOM_NAME.fullmatch(name) or _PLAINLY_DICOM.fullmatch(name):
        return False
    return beside_a_program or any(map(_PROGRAM_FOLDER.fullmatch, folders))
