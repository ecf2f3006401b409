from bertsmith.components import FORMATS  # compat
from bertsmith.formats.package import FORMAT_VERSION as FORMAT_VERSION  # compat
from bertsmith.formats.package import RECORD_FILE as RECORD_FILE  # compat
from bertsmith.formats.package import model_folder  # compat

folder_named = model_folder  # compat
MODEL_FILES = {name: format.file_name for name, format in FORMATS.items()}  # compat
