"""Tagged sentences, questions and multiple choice."""

import json

import pytest

from xlnet_ref.errors import XLNetError
from xlnet_ref.text.readers import Question, Span, read_choices, read_questions, read_tagged

pytestmark = pytest.mark.filterwarnings("error")

SENTENCES = [(("Zoë", '"', "#"), ("B-PER", "O", "O")), (("Rome",), ("B-LOC",))]
TAGGED = {
    "tabs.conll": 'Zoë\tB-PER\n"\tO\n#\tO\n\t\n\nRome\tB-LOC',
    "2003.txt": '-DOCSTART- -X- -X- O\n\nZoë N I B-PER\n" " O O\n# # O O\n\nRome N I B-LOC\n',
    "comments.conll": '# sent_id = 1\nZoë B-PER\n" O\n# O\n\n# text = Rome\nRome B-LOC\n',
    "tag-first.bio": 'B-PER\tZoë\nO\t"\nO\t#\n\nB-LOC\tRome\n',
    "excel.tsv": 'Tag\tWord\r\nB-PER\tZoë\r\nO\t""""\r\nO\t#\r\n\t\r\nB-LOC\tRome\r\n',
    "numbered.csv": 'Sentence #,Word,Tag\nS1,Zoë,B-PER\n,"""",O\n,#,O\nS2,Rome,B-LOC',
    "rows.tsv": 'tokens\ttags\nZoë " #\tB-PER O O\nRome\tB-LOC\n',
    "lists.tsv": "tokens\ttags\n" + "".join(f"{list(w)}\t{list(t)}\n" for w, t in SENTENCES),
    "a.jsonl": "\n".join(json.dumps({"tokens": w, "ner_tags": t}) for w, t in SENTENCES),
}


@pytest.mark.parametrize("name", TAGGED)
def test_tagged_sentences(read, name):
    assert [(s.words, s.tags) for s in read(read_tagged, name, TAGGED[name])] == SENTENCES


def test_conllu_gives_parts_of_speech(read):
    rows = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET")]
    content = "".join(f"{i}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for i, word, tag in rows)
    (sentence,) = read(read_tagged, "a.conllu", content)
    assert (sentence.words, sentence.tags) == (("de", "le"), ("ADP", "DET"))


CONTEXT = "Rome is old. Zoë ran to Rome."
ASKED = {"id": "q", "question": "Where?"}
GOLD = [{"text": "Rome", "answer_start": 24}]
QUESTIONS = {
    "squad.json": json.dumps(
        {"data": [{"paragraphs": [{"context": CONTEXT, "qas": [ASKED | {"answers": GOLD}]}]}]}
    ),
    "hub.jsonl": json.dumps(
        ASKED | {"context": CONTEXT, "answers": {"text": ["Rome"], "answer_start": [24]}}
    ),
    "a.csv": f"ID;Context;Question;Answer;answer_start\nq;{CONTEXT};Where?; Rome;23.0\n",
    "a.tsv": f"id\tquestion\tcontext\tanswers\nq\tWhere?\t{CONTEXT}\t{GOLD}\n",
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_questions(read, name):
    expected = Question("q", "Where?", CONTEXT, (Span("Rome", 24),))
    assert read(read_questions, name, QUESTIONS[name]) == [expected]


def test_no_answer_differs_from_no_gold(read):
    extras = [{}, {"answers": []}, {"answer": ""}, {"answers": GOLD, "is_impossible": True}]
    rows = [{"question": "Why?", "context": CONTEXT} | extra for extra in extras]
    found = read(read_questions, "a.json", json.dumps(rows))
    assert [(q.id, q.answers) for q in found] == [("1", None), ("2", ()), ("3", ()), ("4", ())]


def test_an_offset_that_is_off_moves_to_the_nearest_occurrence(read):
    content = f"question,context,answer,answer_start\nWhere?,{CONTEXT},Rome,25\n"
    assert read(read_questions, "a.csv", content)[0].answers == (Span("Rome", 24),)
    with pytest.raises(XLNetError, match=r"line 2: .*several times.*nearest is at 24"):
        read(read_questions, "a.csv", content.replace(",25", ",13"))


OPTIONS = ["Al", "Zoë", "Bo"]
WHO = {"context": "Zoë ran.", "question": "Who?"}
CHOICES = {
    "race.txt": json.dumps(
        {"article": "Zoë ran.", "questions": ["Who?"], "options": [OPTIONS], "answers": ["B"]}
    ),
    "index.jsonl": json.dumps(WHO | {"choices": OPTIONS, "label": 1}),
    "text.jsonl": json.dumps(WHO | {"options": OPTIONS, "answer": "zoë"}),
    "arc.jsonl": json.dumps(
        WHO | {"choices": {"text": OPTIONS, "label": ["1", "2", "3"]}, "answerKey": "2"}
    ),
    "letters.csv": "answer,context,question,B,A,C,D\n(b),Zoë ran.,Who?,Zoë,Al,Bo,\n",
    "from-1.csv": "context,question,option1,option2,option3,answer\nZoë ran.,Who?,Al,Zoë,Bo,2\n",
    "swag.csv": "sent1,sent2,ending0,ending1,ending2,label\nZoë ran.,Who?,Al,Zoë,Bo,1.0\n",
}


@pytest.mark.parametrize("name", CHOICES)
def test_choices(read, name):
    (found,) = read(read_choices, name, CHOICES[name])
    assert (found.context, found.question) == ("Zoë ran.", "Who?")
    assert (list(found.options), found.answer) == (OPTIONS, 1)


@pytest.mark.parametrize(
    ("reader", "name", "content", "message"),
    [
        (read_tagged, "a.conll", "a\tO\nb\n", "line 2: 1 column"),
        (read_tagged, "a.conll", "Wort\tEtikett\na\tO\nb\tO\n", "line 1: .*--header"),
        (read_tagged, "a.jsonl", '{"tokens": ["a"], "tags": []}', "1 words but 0 tags"),
        (
            read_questions,
            "a.csv",
            "question,context,answer\nWho?,Bo ran.,Al",
            "line 2: .*not in the",
        ),
        (read_questions, "a.csv", "question,answer\nWho?,Al", "context.*--text-column"),
        (read_choices, "a.jsonl", json.dumps(WHO | {"options": OPTIONS, "answer": 3}), "from 0"),
        (read_choices, "a.jsonl", json.dumps(WHO | {"options": ["1", "2"], "answer": "1"}), "both"),
        (read_choices, "a.jsonl", json.dumps(WHO), "found no options"),
    ],
)
def test_faults(read, reader, name, content, message):
    with pytest.raises(XLNetError, match=message):
        read(reader, name, content)


def test_wnut17_has_its_published_size(shared):
    sentences = list(read_tagged(shared / "data/wnut17/train.conll"))
    assert len(sentences) == 3394


def test_squad(shared):
    questions = list(read_questions(shared / "data/squad2/small.json"))
    assert len(questions) == 626
    assert {bool(question.answers) for question in questions} == {True, False}
    assert all(q.context.startswith(a.text, a.start) for q in questions for a in q.answers)
