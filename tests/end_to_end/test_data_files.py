"""Data files as people and spreadsheets save them. Python's csv and json modules write them."""

import csv
import io
import json

import pytest
from support import DATA, PARTITA, T5, evaluate, flags, generate, model_folder, needs_data, read_rows, run, the_error
from training_support import train

PAIRS = [
    ("The ferry, which is late, leaves at 9; take it.", 'A "late" ferry'),
    ("Line one\nline two", "Zwei Zeilen, größer"),
    ('"Stop," she said | twice', "007"),
    ("=SUM(A1:A3)", "null"),
    ("No separators here", "[sic] fine"),
]
OBJECTS = [{"text": text, "summary": summary} for text, summary in PAIRS]


def table(header=("text", "summary"), rows=PAIRS, above=(), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([*above, header, *rows])
    return file.getvalue()


def lines(objects=OBJECTS, end="\n"):
    return "".join(json.dumps(each, ensure_ascii=False) + end for each in objects)


@pytest.fixture(scope="module")
def job(tiny):
    keys = {"tokenizer_name": model_folder(T5), "max_new_tokens": 2, "disable_tqdm": True}
    return tiny.job | keys


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.fixture(scope="module")
def clean(tmp_path_factory, job):
    folder = tmp_path_factory.mktemp("clean")
    outputs = evaluate(folder, **job | {"validation_file": saved(folder, "rows.jsonl", lines())})
    assert [(row["input"], row["reference"]) for row in outputs.predictions] == PAIRS
    return outputs


NUMBERED = [(number, *pair) for number, pair in enumerate(PAIRS)]
FORMS = {
    "lines.txt": lines(),
    "lines.csv": lines(),
    "lines": lines(end="\r"),
    "joined.ndjson": "\ufeff" + lines(OBJECTS[:2], "\r\n") + "\ufeff" + lines(OBJECTS[2:]).strip(),
    "cases.jsonl": lines({"TEXT": text, "id": float("nan"), "Summary": summary} for text, summary in PAIRS),
    "array.json": json.dumps(OBJECTS),
    "indented.jsonl": "\ufeff" + json.dumps(OBJECTS, indent=2).replace("\n", "\r\n"),
    "trailing comma.json": "[" + lines(end=",\n") + "]",
    "stream.json": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "plain.csv": table(),
    "WINDOWS.CSV": "\ufeff" + table().replace("one\n", "one\r\n"),
    "mac.csv": table().replace("\r\n", "\r"),
    "semicolons.csv": table(delimiter=";"),
    "told.csv": "sep=;\r\n" + table(delimiter=";"),
    "quoted.csv": table(delimiter=";", quoting=csv.QUOTE_ALL),
    "bars.csv": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.csv": table(delimiter="\t"),
    "spreadsheet.txt": table(delimiter="\t"),
    "table.data": table(),
    "headers.csv": table((" TEXT", "Summary ")),
    "swapped.csv": table(("Summary", "Text"), [pair[::-1] for pair in PAIRS]),
    "index.csv": table(("", "source", "headline"), NUMBERED),
    "ids.csv": table(("id", "text", "summary"), NUMBERED),
    "padded.csv": table(("text", "summary", "", ""), [(*pair, "", "") for pair in PAIRS]),
    "title.csv": table(above=[("Summaries, March; draft", ""), ("", ""), ("Exported:", "2026-03-01")], delimiter=";"),
    "typed title.csv": "Summaries, March\n\n" + table(),
    "title and other names.csv": table(("Quelle", "Ziel"), above=[("Beispiele", "")], delimiter=";"),
    "joined.csv": table(rows=PAIRS[:2]) + "\ufeff" + table(rows=PAIRS[2:]),
    "spaced.csv": "text, summary\n"
    + "".join(", ".join('"' + cell.replace('"', '""') + '"' for cell in pair) + "\n" for pair in PAIRS),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_result(tmp_path, job, clean, name):
    outputs = evaluate(tmp_path, **job | {"validation_file": saved(tmp_path, name, FORMS[name])})
    assert outputs.answers == clean.answers


@pytest.mark.parametrize(
    ("name", "content", "skipped"),
    [
        ("rows.csv", table(rows=[PAIRS[0], (), ("", ""), *PAIRS[1:], ("", "")]), 2),
        ("rows.jsonl", "\n" + lines([*OBJECTS[:2], {}, {"text": None, "summary": None}, *OBJECTS[2:]]) + "\n\n", 3),
        ("rows.json", json.dumps([None, *OBJECTS]), 1),
    ],
)
def test_empty_rows_are_counted(tmp_path, job, clean, name, content, skipped):
    outputs = evaluate(tmp_path, **job | {"validation_file": saved(tmp_path, name, content)}, num_ranks=2)
    assert outputs.answers == clean.answers
    assert outputs.report["skipped_rows"] == skipped
    assert sum(f"skipped {skipped} row" in note for note in outputs.notes) == 1


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        (
            "nested.jsonl",
            lines({"paper": {"body": text}, "answers": [{"text": summary}]} for text, summary in PAIRS),
            {"text_column": "paper.body", "target_column": "answers.0.text"},
        ),
        (
            "named.csv",
            table(("ID", "Frage", "Antwort"), NUMBERED),
            {"text_column": "frage", "target_column": "ANTWORT"},
        ),
        ("template.csv", table(("Question", "summary")), {"source_template": "{question}"}),
        ("languages.tsv", table(("en", "de"), delimiter="\t"), {"source_lang": "en_XX", "target_lang": "de"}),
    ],
)
def test_named_columns(tmp_path, job, clean, name, content, keys):
    outputs = evaluate(tmp_path, **job | {"validation_file": saved(tmp_path, name, content)}, **keys)
    assert outputs.predictions == clean.predictions


@needs_data
def test_sentences_in_a_list_are_joined(tmp_path, job):
    raw = {"validation_file": DATA / "scitldr" / "raw_dev_20.jsonl", "text_column": "source", "target_column": "target"}
    outputs = evaluate(tmp_path, **job | raw)
    joined = read_rows(DATA / "scitldr" / "validation.jsonl")[:20]
    assert [row["input"].split() for row in outputs.predictions] == [row["text"].split() for row in joined]
    assert any("joined with spaces" in note for note in outputs.notes)


PROMPTS = ["Hello, world", '"Stop," she said', "Good morning, Sam"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one.csv", table(["Prompt"], [[prompt] for prompt in PROMPTS])),
        ("typed.csv", "My prompts\nprompt\n" + "\n".join(PROMPTS)),
        ("other.csv", table(["question"], [[prompt] for prompt in PROMPTS])),
        ("raw.tsv", "id\ttext\n" + "".join(f"{number}\t{prompt}\n" for number, prompt in enumerate(PROMPTS))),
        ("raw.txt", "id\ttext\n" + "".join(f"{number}\t{prompt}\n" for number, prompt in enumerate(PROMPTS))),
        ("texts.json", json.dumps(PROMPTS)),
        ("plain.txt", "\ufeff" + "\r\n\r\n".join(PROMPTS)),
    ],
)
def test_prompts_alone(tmp_path, job, name, content):
    outputs = generate(tmp_path, **job, test_file=saved(tmp_path, name, content))
    assert [row["input"] for row in outputs.predictions] == PROMPTS


WORDS = [("cat", "Katze"), ("text", "Text"), ("prompt", "completion"), ("see; text; more", "siehe"), ("dog", "Hund")]
SENTENCES = ["Summary, in short", "Hello, world", "text, summary", "Yes, please"]


@pytest.mark.parametrize(
    ("name", "content", "sources"),
    [
        ("words.csv", table(("english", "german"), WORDS), [word for word, _ in WORDS]),
        ("early.csv", table(("english", "german"), WORDS[1:], lineterminator="\n\n"), [word for word, _ in WORDS[1:]]),
        ("index.csv", ",english,german\n0,text,Wort\n1,cat,Katze\n", ["text", "cat"]),
        ("one.csv", "word\ncat\ntext\ndog\n", ["cat", "text", "dog"]),
        ("first.txt", "\n".join(SENTENCES[:2]), SENTENCES[:2]),
        ("later.txt", "\n".join(SENTENCES[1:]), SENTENCES[1:]),
        ("tight.txt", "target,practice\ncat,dog\n", ["target,practice", "cat,dog"]),
        ("table.txt", "id,text\n1,cat\n2,dog\n", ["cat", "dog"]),
    ],
    ids=lambda value: value if "." in value[-4:] else "",
)
def test_no_row_is_taken_for_a_header(tmp_path, job, name, content, sources):
    outputs = generate(tmp_path, **job, test_file=saved(tmp_path, name, content))
    assert [row["input"] for row in outputs.predictions] == sources


def test_ids_in_a_table(tmp_path, tiny):
    content = table(("input_ids", "labels"), [(row["input_ids"], row["labels"]) for row in tiny.rows])
    outputs = evaluate(tmp_path, **tiny.job | {"validation_file": saved(tmp_path, "ids.csv", content)})
    assert outputs.tokens == tiny.expected.tokens


def test_rows_from_a_pipe(tmp_path, job, clean):
    keys = job | {"validation_file": "/dev/stdin", "output_dir": tmp_path}
    assert run(PARTITA, "evaluate", *flags(keys), input=table()).returncode == 0
    assert read_rows(tmp_path / "predictions.jsonl") == clean.predictions


def test_only_the_rows_that_are_taken_are_read(tmp_path, job, clean):
    path = saved(tmp_path, "rows.json", json.dumps(OBJECTS)[:-1].encode() + b", \xff")
    assert evaluate(tmp_path, **job | {"validation_file": path}, max_eval_samples=5).answers == clean.answers


REFUSED = {
    "comma.csv": ("text,summary\na,b\nc, and d,e\n", ["line 3", "3 cells", "quotes"]),
    "break.csv": ("text,summary\na\nb,c\n", ["line 2", "1 cell", "line break"]),
    "open.csv": ('text,summary\n"a\nb",c\n"d,e\nf,g\n', ["line 4", "never closed"]),
    "inner.csv": ('text,summary\n"a "b" c",d\n', ["line 2", "closing quote"]),
    "swallows.tsv": ('text\tsummary\n"a\tb\nc"\td\n', ["line 2", "tabs"]),
    "empty cell.csv": ("text,summary\na,b\nc,\n", ["line 3", "summary is null or empty"]),
    "twice.csv": ("text,text,summary\na,b,c\n", ["line 1", '"text" twice']),
    "two cases.csv": ("Text,TEXT,summary\na,b,c\n", ["line 2", "letter case"]),
    "no header.csv": (table(PAIRS[0], PAIRS[1:3]), ["line 1", "header"]),
    "one or two.csv": ("question\nHello, world\nGood morning, Sam\n", ["line 1", "title or the name"]),
    "two headers.csv": ("english,german\nprompt,completion\ncat,Katze\n", ["line 2", "header or the first row"]),
    "list.csv": (table(rows=[("a", ["b", "c"])]), ["line 2", "one text or a list"]),
    "three.csv": ("id,source,headline\n1,a,b\n", ["id, source, headline", "text_column"]),
    "id.csv": ("ID,summary\n1,a\n", ["ID, summary", "text_column"]),
    "id.jsonl": ('{"text": "a", "doc_id": "7"}', ["doc_id", "target_column"]),
    "latin.csv": ("text,summary\na,b\ncafé,c\n".encode("cp1252"), ["line 3", "UTF-8"]),
    "wide.txt": (table(delimiter="\t").encode("utf-16"), ["line 1", "UTF-8"]),
    "wide.jsonl": (lines().encode("utf-16"), ["line 1", "UTF-8"]),
    "book.xlsx": (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x9e\xc3", ["uncompressed"]),
    "cut.json": (json.dumps(OBJECTS)[:-1], ["incomplete"]),
    "cut row.json": (json.dumps(OBJECTS)[:-20], ["row 5", "not valid JSON"]),
    "lists.jsonl": ('["a", "b"]\n["c", "d"]\n', ["line 1", "columns"]),
    "columns.json": (json.dumps({"text": ["a", "b"], "summary": ["c", "d"]}), ["one row", "object of its own"]),
    "nested.jsonl": ('{"text": {"body": "a"}, "summary": "b"}', ["line 1", "text.NAME"]),
    "pointer.jsonl": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", ["Git LFS"]),
    "prose.md": ("Just some words.\n", ["line 1", "*.txt"]),
    "header only.csv": ("text,summary\n,\n", ["no rows"]),
    "nothing.csv": ("", ["no rows"]),
    "endless.csv": ('text,summary\n"' + "a\n" * 2**25, ["line 2", "64 MiB"]),
    "deep.jsonl": ('{"text": ' + "[" * 10**6, ["line 1", "64 deep"]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_message_names_the_line_and_the_cause(tmp_path, job, name):
    content, words = REFUSED[name]
    keys = job | {"validation_file": saved(tmp_path, name, content), "output_dir": tmp_path / "out"}
    message = the_error(run(PARTITA, "evaluate", *flags(keys)), 2)
    assert all(word in message for word in [name, *words]), message


def test_training_skips_and_counts_rows_that_lack_a_value(tmp_path, job):
    keys = {key: job[key] for key in ("model_name_or_path", "tokenizer_name", "device")}
    keys |= {"max_steps": 2, "logging_steps": 1, "save_strategy": "no", "per_device_train_batch_size": 3}
    whole = train(tmp_path / "whole", **keys, train_file=saved(tmp_path, "whole.jsonl", lines()))
    holes = table(rows=[("", "no text"), *PAIRS[:3], ("no summary", ""), ("", ""), *PAIRS[3:]])
    holed = train(tmp_path / "holed", **keys, train_file=saved(tmp_path, "holed.csv", holes))
    assert holed.log == whole.log
    assert (whole.report["skipped_rows"], holed.report["skipped_rows"]) == (0, 3)
    assert any("skipped 2 rows of train_file for lacking a value" in note and "line 2" in note for note in holed.notes)


def test_references_in_a_table(tmp_path):
    predictions = saved(tmp_path, "predictions.json", json.dumps([summary for _, summary in PAIRS]))
    references = saved(tmp_path, "references.csv", table(("Text", "Summary"), delimiter=";"))
    result = run(PARTITA, "score", "--predictions", predictions, "--references", references)
    assert json.loads(result.stdout)["eval_exact_match"] == 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("job.yaml", "seed: 1\n---\nseed: 2\n", ["line 3", "second YAML document"]),
        ("job.json", '{"seed": 1, "seed": 2}', ['"seed" is given twice']),
        ("job.yaml", "seed: 1\n".encode("utf-16"), ["line 1", "UTF-8"]),
        ("job.yaml", "Max_New_Tokens: 5\n", ["Max_New_Tokens", '"max_new_tokens"']),
        ("job.yaml", "a: &a " + "x" * 10**5 + "\nb: [" + "*a," * 10**4 + "]", ["expands"]),
        ("job.yaml", "seed: [" + "1," * 2**20 + "]", ["1 MiB"]),
    ],
    ids=["documents", "twice", "utf-16", "case", "aliases", "large"],
)
def test_a_job_file_that_could_be_misread(tmp_path, name, content, words):
    message = the_error(run(PARTITA, "evaluate", saved(tmp_path, name, content)), 2)
    assert all(word in message for word in [name, *words]), message


def test_json_settings_and_a_hostfile_as_they_are_saved(tmp_path, tiny):
    config = '\ufeff{\r\n\t// stage 3\r\n\t"zero_optimization": {"stage": 3,},\r\n}'
    hosts = saved(tmp_path, "hosts", "# one host\rlocalhost slots=2\r")
    outputs = evaluate(tmp_path, **tiny.job, deepspeed=saved(tmp_path, "zero.conf", config), hostfile=hosts)
    assert (outputs.tokens, outputs.report["ranks"]) == (tiny.expected.tokens, 2)
    hosts = saved(tmp_path, "hosts", "localhost slots=1, other slots=1\n")
    assert "a line of its own" in the_error(run(PARTITA, "evaluate", *flags(tiny.job), "--hostfile", hosts), 2)
