partita_library(io
  SOURCES checkpoint.cpp config_file.cpp conversion.cpp files.cpp hub.cpp json.cpp layered_settings.cpp process.cpp
          python.cpp row_files.cpp safetensors.cpp settings.cpp
  PUBLIC partita_core nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::YAML)
foreach(script convert_pickles fetch_from_hub runner)
  partita_embed(partita_io ${PROJECT_SOURCE_DIR}/python/${script}.py)
endforeach()
