add_executable(text_probe probe.cpp)
target_link_libraries(text_probe PRIVATE partita_text nlohmann_json::nlohmann_json)
