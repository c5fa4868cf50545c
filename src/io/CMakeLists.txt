partita_library(io SOURCES files.cpp json.cpp PUBLIC partita_core nlohmann_json::nlohmann_json)
