"""The ops of `scipy.special`, a file per family. Importing them registers them."""

from autotape.numpy._namespace import import_files

import_files(__name__)
