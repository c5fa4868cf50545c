partita_folder(USES core comm io text model partition runtime/job runtime/data runtime/engine runtime/evaluation
  SUBFOLDERS dpo grpo)
foreach(script serve_rewards.py partita/_reward_calls.py partita/rewards.py)
  partita_embed(partita_runtime_training ${PROJECT_SOURCE_DIR}/python/${script})
endforeach()
