partita_folder(USES core SUBFOLDERS checkpoint
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC PkgConfig::XXHASH PkgConfig::YAML PkgConfig::ZLIB PkgConfig::ZSTD
    ${CMAKE_DL_LIBS})
foreach(script convert_pickles fetch_from_hub runner)
  partita_embed(partita_io ${PROJECT_SOURCE_DIR}/python/${script}.py)
endforeach()
