import shutil
from pathlib import Path

import pytest

from graphnest.errors import StartupError
from graphnest.testing import ScriptedModel, TestApp, tool_call
from services.knowledge.documents import PASSAGE_CHARACTERS, DocumentFolder
from services.knowledge.module import KnowledgeModule
from services.knowledge.versions.v1_0_0 import NOTHING_FOUND
from tests.services.project import ROOT, config
from tests.services.shop import ENV, repeat_result, support_app
from tests.support.ports import free_port
from tests.support.waiting import eventually

# Model-labelled: each question with the page that answers it.
QUESTIONS = {
    "How do I rotate an API key?": "auth.md",
    "What happens when MongoDB refuses connections?": "storage.md",
    "Can a YAML file have the same key twice?": "configuration.md",
}


def documents(**files):
    Path("docs").mkdir(exist_ok=True)
    for name, text in files.items():
        Path("docs", f"{name}.md").write_text(text)


async def ingested(app):
    async def answers():
        return (await app.client.post("/generate", json={"message": "Ready?"})).status_code != 503

    await eventually(answers, timeout=500, interval=0.3)


def embedded(server):
    return [text for request in server.requests if "embeddings" in request.path for text in request.body["input"]]


@pytest.mark.timeout(600)
async def test_it_answers_from_the_projects_docs_with_the_real_local_models_and_support_finds_it(sqlite_url):
    documents()
    for page in QUESTIONS.values():
        shutil.copy(ROOT / "docs" / page, "docs")
    env = {**ENV, "KNOWLEDGE_CANDIDATES": 6}
    async with TestApp(KnowledgeModule, database_url=sqlite_url, config=config(), env=env, live=True) as app:
        await ingested(app)
        for question, page in QUESTIONS.items():
            reply = await app.generate(question)
            assert reply["attachments"][0]["value"]["source"] == page
            assert reply["text"].startswith(f"[1] {page}: ")
        assert (await app.generate("How long should I boil an egg?"))["text"] == NOTHING_FOUND

        model = ScriptedModel([tool_call("knowledge__search", question="How do I rotate an API key?"), repeat_result])
        async with support_app(sqlite_url, model) as support:
            assert "list the old and the new key" in (await support.generate("Rotate?"))["text"]


async def test_a_restart_embeds_only_what_changed_and_forgets_what_is_gone(model_server, sqlite_url):
    options = {"database_url": sqlite_url, "config": {"models": model_server.catalog()}}
    documents(tea="# Tea\nSteep it.", cups="# Cups\nWash them.", old="# Old\nObsolete.")
    async with TestApp(KnowledgeModule, **options) as app:
        await ingested(app)
    Path("docs/old.md").unlink()
    documents(cups="# Cups\nRinse them.")
    model_server.reset()
    async with TestApp(KnowledgeModule, **options) as app:
        await ingested(app)
        reply = await app.generate("Ready?")
    assert set(embedded(model_server)) == {"Cups\nRinse them.", "Ready?"}
    assert {each["value"]["text"] for each in reply["attachments"]} == {"Steep it.", "Rinse them."}


async def test_it_starts_while_the_model_is_away_and_says_why_it_cannot_answer():
    documents(tea="Steep it.")
    embedder = {"kind": "embedding", "provider": "openai", "model": "e", "base_url": f"http://127.0.0.1:{free_port()}"}
    async with TestApp(KnowledgeModule, config={"models": {"models": {"e": embedder}}}) as app:
        ready = await app.client.get("/ready")
        response = await app.client.post("/generate", json={"message": "Tea?"})
    assert ready.status_code == 200 and "The documents" in ready.text
    assert (response.status_code, response.json()["code"]) == (503, "ingesting")


def test_passages_keep_their_headings_and_unreadable_files_are_named(caplog):
    documents(guide="\ufeff# Guide\r\n\r\n## Code\r\n```sh\r\n# no heading\r\n```\r\n## Long\r\n" + "word " * 500)
    Path("docs/latin.txt").write_bytes(b"caf\xe9")
    Path("docs/.draft.md").write_text("Hidden.")
    code, *long = DocumentFolder(Path("docs")).passages()
    assert (code.citation, "# no heading" in code.text) == ("guide.md: Guide > Code", True)
    assert {passage.citation for passage in long} == {"guide.md: Guide > Long"}
    assert len(long) > 1 and all(len(passage.text) <= PASSAGE_CHARACTERS for passage in long)
    assert "latin.txt` is left out" in caplog.text


async def test_a_missing_folder_stops_the_start():
    with pytest.raises(StartupError, match="Set `KNOWLEDGE_DIR`"):
        async with TestApp(KnowledgeModule):
            pass
