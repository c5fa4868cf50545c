partita_library(io
  SOURCES block_file.cpp checkpoint.cpp checkpoint_folders.cpp companion_files.cpp config_file.cpp conversion.cpp
          export.cpp data_file.cpp files.cpp grown_rows.cpp hub.cpp json.cpp json_rows.cpp layered_settings.cpp manifest.cpp
          pipes.cpp process.cpp python.cpp
          row_files.cpp safetensors.cpp secrets.cpp settings.cpp sharded_checkpoint.cpp swap_file.cpp table_records.cpp
          table_rows.cpp text_stream.cpp utf8.cpp yaml_check.cpp yaml_file.cpp
  PUBLIC partita_core nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::URING PkgConfig::UTF8PROC PkgConfig::XXHASH PkgConfig::YAML ${CMAKE_DL_LIBS})
foreach(script convert_pickles fetch_from_hub runner)
  partita_embed(partita_io ${PROJECT_SOURCE_DIR}/python/${script}.py)
endforeach()
