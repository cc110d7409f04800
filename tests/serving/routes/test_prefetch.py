from rejoinder.inference.text_encoder import TextEncoder

CONTEXT = [
    {"role": "user", "content": "the parcel is late"},
    {"role": "assistant", "content": "sorry about that"},
    {"role": "assistant", "content": "which order is it"},
]


def test_prefetch_leaves_only_customer_answer_to_encode(client, monkeypatch):
    assert client.post("/prefetch", json={"context": CONTEXT}).status_code == 204
    batches = []
    run_encoder = TextEncoder._run_encoder
    monkeypatch.setattr(
        TextEncoder, "_run_encoder", lambda self, texts: batches.append(texts) or run_encoder(self, texts)
    )
    response = client.post("/suggest", json={"context": [*CONTEXT, {"role": "user", "content": "the green kettle"}]})
    assert response.json()["suggestions"] and batches == [["the green kettle"]]


def test_prefetch_rejects_empty_context(client):
    assert client.post("/prefetch", json={"context": []}).status_code == 422
