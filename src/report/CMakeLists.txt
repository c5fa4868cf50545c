partita_library(report SOURCES charts.cpp chrome_trace.cpp markup.cpp page.cpp tensorboard.cpp training_log.cpp
  PUBLIC partita_io)
partita_embed(partita_report ${CMAKE_CURRENT_SOURCE_DIR}/page.css)
