"""Where patients come from: a folder, a samplesheet or TCIA."""
