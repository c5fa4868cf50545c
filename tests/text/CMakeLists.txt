add_executable(text_tests rouge_test.cpp tokenizer_test.cpp)
target_link_libraries(text_tests PRIVATE partita_text partita_io GTest::gtest_main)
add_test(NAME text_tests COMMAND text_tests)

add_executable(text_probe probe.cpp)
target_link_libraries(text_probe PRIVATE partita_text nlohmann_json::nlohmann_json)
