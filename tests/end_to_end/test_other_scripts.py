"""ROUGE and BLEU in languages other than English, against sacrebleu and rouge-score."""

import json
import unicodedata
from statistics import mean
from types import SimpleNamespace

import pytest
import regex
import sacrebleu
from models import TINY, write_model
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from support import GPT2, PARTITA, flags, run, the_error, write_rows
from tokenizer_families import tokenizer_folder
from training_support import train, try_to_train

MEASURES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Khmer}]"
WORD = regex.compile(rf"[[\p{{L}}\p{{N}}]&&{UNSPACED}]\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--{UNSPACED}]\p{{M}}*)+", regex.V1)

# language: BLEU's tokenizer, a reference of two sentences, and a prediction that says them in the other order
LANGUAGES = {
    "zh": ("zh", "今天天气很好。|我们用iPhone拍了3张照片！", "我们用手机拍了３张照片！|今天天气不好。"),
    "ja": ("char", "今日はとても暑いです。|コーヒーを飲みました。", "お茶を飲みました。|今日はとても寒いです。"),
    "ko": ("char", "오늘은 날씨가 좋습니다. |우리는 공원에 갑니다.", "우리가 학교에 갑니다. |오늘 날씨는 좋습니다."),
    "th": ("char", "วันนี้อากาศดีมาก\n|เราไปสวนสาธารณะ", "เราไปโรงเรียน\n|วันนี้อากาศร้อนมาก"),
    "ru": ("13a", "Кошка сидит на старом ковре. |Идёт сильный дождь.", "Идёт дождь. |Там кошка сидит на старом столе."),
    "el": ("13a", "Ο σκύλος τρέχει στον κήπο. |Βρέχει πολύ.", "Βρέχει λίγο. |Ο ΣΚΎΛΟΣ τρέχει στον δρόμο."),
    "ar": ("13a", "هل ذهب الولد إلى المدرسة؟ |الجو جميل اليوم", "الجو حار اليوم\n|هل ذهب الولد إلى البيت؟"),
    "hi": ("13a", "आज मौसम बहुत अच्छा है। |हम बाज़ार जा रहे हैं।", "हम घर जा रहे हैं। |आज मौसम बहुत ख़राब है।"),
    "vi": ("13a", "Má tôi đi chợ mua cá. |Trời đang mưa.", "Trời đang mùa. |Mà tôi đi chợ mua cà."),
    "fr": ("13a", "L'élève a déjà mangé. |Il va à la forêt.", "Il va a\u0300 la fête. |L'élevé a déjà mangé."),
}


def unicode_words(text):
    words = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [PorterStemmer().stem(word) if word.isascii() and len(word) > 3 else word for word in words]


def score(folder, predictions, references, **keys):
    rows = [{"prediction": left, "reference": right} for left, right in zip(predictions, references, strict=True)]
    result = run(PARTITA, "score", *flags(keys | {"predictions": write_rows(folder / "rows.jsonl", rows)}))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_rouge_equals(metrics, scorer, predictions, references):
    scores = [scorer.score(*pair) for pair in zip(references, predictions, strict=True)]
    for name in MEASURES:
        assert metrics[f"eval_{name}"] == pytest.approx(100 * mean(each[name].fmeasure for each in scores)), name


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_script_decides(language, tmp_path):
    tokenizer, *texts = LANGUAGES[language]
    reference, prediction = (text.replace("|", "") for text in texts)
    same = score(tmp_path, [reference], [reference])
    assert [same[f"eval_{name}"] for name in [*MEASURES, "bleu"]] == pytest.approx([100] * 5)

    metrics = score(tmp_path, [prediction], [reference])
    assert (metrics["eval_rouge_tokenizer"], metrics["eval_bleu_tokenizer"]) == ("unicode", tokenizer)
    assert metrics["eval_bleu"] == pytest.approx(
        sacrebleu.corpus_bleu([prediction], [[reference]], tokenize=tokenizer).score
    )
    reference_lines, predicted_lines = ([text.replace("|", "\n")] for text in texts)
    scorer = RougeScorer(MEASURES, tokenizer=SimpleNamespace(tokenize=unicode_words))
    assert_rouge_equals(metrics, scorer, predicted_lines, reference_lines)
    assert 0 < metrics["eval_rougeL"] < metrics["eval_rougeLsum"] < 100


@pytest.mark.parametrize(
    ("spelling", "tokenizer"),
    [("zh", "zh"), ("zh_CN", "zh"), ("zho_Hans", "zh"), ("ja_XX", "char"), ("ko-KR", "char"), ("tgt", "13a")],
)
def test_target_lang_comes_before_the_script(spelling, tokenizer, tmp_path):
    prediction, reference = "iPhone 15 Pro Max plus USB 发售", "iPhone 15 Pro Max with USB 发布"
    metrics = score(tmp_path, [prediction], [reference], target_lang=spelling)
    assert metrics["eval_bleu_tokenizer"] == tokenizer
    assert metrics["eval_rouge_tokenizer"] == ("default" if spelling == "tgt" else "unicode")
    assert metrics["eval_bleu"] == pytest.approx(
        sacrebleu.corpus_bleu([prediction], [[reference]], tokenize=tokenizer).score
    )


@pytest.mark.parametrize(
    "references",
    [
        ["Zoë didn’t visit the “naïve” café in São Paulo"],
        ["The sign says 北京欢迎你", "He said спасибо and left"],
        ["Beyoncé", "José Mourinho", "5 μm", "a café"],
    ],
)
def test_english_keeps_the_usual_tokenizers_whatever_is_predicted(references, tmp_path):
    predictions = [f"{text[:-1]} 今天天气很好我们去公园散步吧" for text in references]
    metrics = score(tmp_path, predictions, references)
    assert_rouge_equals(metrics, RougeScorer(MEASURES, use_stemmer=True), predictions, references)
    assert metrics["eval_bleu"] == pytest.approx(sacrebleu.corpus_bleu(predictions, [references]).score)
    assert (metrics["eval_rouge_tokenizer"], metrics["eval_bleu_tokenizer"]) == ("default", "13a")


def test_one_row_in_another_script_among_english_ones(tmp_path):
    texts = ["The cat sat on the mat."] * 9 + ["Кошка сидит на ковре."]
    assert score(tmp_path, texts, texts)["eval_rouge2"] == 100


def test_training_names_the_tokenizers(tmp_path):
    rows = [{"en": "a b", "zh_CN": f"iPhone Pro Max {name}"} for name in "甲乙丙"]
    job = {"model_name_or_path": write_model(tmp_path / "model", TINY), "tokenizer_name": tokenizer_folder(GPT2)}
    job |= dict.fromkeys(["train_file", "validation_file"], write_rows(tmp_path / "rows.jsonl", rows))
    job |= {"source_lang": "en", "target_lang": "zh_CN", "predict_with_generate": True, "max_new_tokens": 3}
    job |= {"device": "cpu", "num_ranks": 2, "max_steps": 1, "eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    trained = train(tmp_path / "out", **job, metric_for_best_model="bleu", report_to="tensorboard")
    assert trained.metrics["eval_bleu_tokenizer"] == "zh"
    assert trained.logged("eval_bleu_tokenizer") == ["zh"]
    assert "<dt>eval_bleu_tokenizer</dt><dd>zh</dd>" in (tmp_path / "out" / "report.html").read_text()
    refusal = the_error(try_to_train(tmp_path / "other", **job, metric_for_best_model="bleu_tokenizer"), 2)
    assert "metric_for_best_model" in refusal


def test_exact_match_trims_any_space(tmp_path):
    assert score(tmp_path, ["\u3000北京\u00a0", "北 京"], ["北京", "北京"])["eval_exact_match"] == 0.5
