"""RTSTRUCT and SEG as masks, and masks on other scans."""
