partita_library(io
  SOURCES checkpoint.cpp config_file.cpp files.cpp hub.cpp json.cpp json_lines.cpp layered_settings.cpp process.cpp
          safetensors.cpp settings.cpp
  PUBLIC partita_core nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::YAML)
partita_embed(partita_io ${PROJECT_SOURCE_DIR}/python/fetch_from_hub.py)
