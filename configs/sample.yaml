# Three sampled continuations of each line. Paths are relative to the working directory.
model_name_or_path: openai-community/gpt2
test_file: examples/data/notices.txt
max_predict_samples: 4
do_sample: true
temperature: 0.8
top_p: 0.95
num_return_sequences: 3
max_new_tokens: 24
seed: 1
output_dir: build/sample
