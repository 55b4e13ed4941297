"""`lesionwise init`: a first study file, from what a folder and a clinical table hold."""
