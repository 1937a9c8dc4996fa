import base64
import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness import billing, wait_until
from harness.billing import SECRET, read
from operations.scrape import total

TRACE, PARENT = "ab" * 16, "cd" * 8


@pytest.fixture
def collector(keyleash, stand_in):
    collector = stand_in("collector.test", tls=False)
    keyleash.env["KEYLEASH_TRACES_URL"] = f"http://{collector.address}"
    return collector


def start(keyleash, api, **variables):
    keyleash.env |= {f"KEYLEASH_TRACES_{name.upper()}": text for name, text in variables.items()}
    keyleash.serve(billing.policy(api))
    return keyleash.task("support")


def spans(collector):
    """By the invoice that was read. OpenTelemetry's own schema parses them."""

    def ids_as_protobuf_has_them(fields):
        return {
            key: base64.b64encode(bytes.fromhex(value)).decode() if key.endswith("Id") else value
            for key, value in fields.items()
        }

    found = {}
    for request in collector.requests:
        assert request.path == "/v1/traces"
        body = json.loads(request.body, object_hook=ids_as_protobuf_has_them)
        (batch,) = ParseDict(body, ExportTraceServiceRequest()).resource_spans
        assert attributes(batch.resource)["service.name"] == "keyleash"
        found |= {attributes(s)["url.path"].split("/")[-1]: s for s in batch.scope_spans[0].spans}
    return found


def attributes(holder):
    return {item.key: item.value.ListFields()[0][1] for item in holder.attributes}


def test_a_call_is_a_span_in_its_callers_trace(keyleash, api, collector):
    agent = start(keyleash, api, headers="authorization=Bearer%20collector-key, x-team=a")
    api.route("GET /v1/invoices/crash")(lambda exchange: exchange.abort())
    traceparent = f"00-{TRACE}-{PARENT}-01"
    read(agent, "joined", params="q=private", headers={"traceparent": traceparent})
    read(agent, "internal-1")
    read(agent, "crash")
    read(agent, f"garbled?{SECRET}", headers={"traceparent": f"00-{'0' * 32}-{PARENT}-01"})
    agent.get(f"{billing.URL}/v1/files/{SECRET}")
    keyleash.stop()

    found = spans(collector)
    joined = found["joined"]
    assert (joined.trace_id.hex(), joined.parent_span_id.hex()) == (TRACE, PARENT)
    assert (joined.name, joined.kind) == ("billing:invoices.get", Span.SPAN_KIND_SERVER)
    assert joined.start_time_unix_nano < joined.end_time_unix_nano
    facts = attributes(joined)
    assert (facts["keyleash.agent"], facts["http.response.status_code"]) == ("support", 200)
    keyleash.recorded(seq=facts["keyleash.audit.seq"], path="/v1/invoices/joined")
    assert api.requests[0].headers["traceparent"] == traceparent

    assert attributes(found["internal-1"])["keyleash.code"] == "not_granted"
    assert found["internal-1"].status.code == Status.STATUS_CODE_UNSET
    assert found["crash"].status.code == Status.STATUS_CODE_ERROR
    assert any(found["garbled"].trace_id) and not found["garbled"].parent_span_id
    assert len(found) == 5 and collector.requests[0].headers["authorization"].endswith(
        " collector-key"
    )
    assert not [
        word for word in (SECRET, agent.token, "private") if word in repr(collector.requests)
    ]


def test_sampling_follows_the_caller_and_otherwise_the_share(keyleash, api, collector):
    agent = start(keyleash, api, sample="0")
    read(agent, "alone")
    read(agent, "unsampled", headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    read(agent, "sampled", headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    keyleash.stop()
    assert list(spans(collector)) == ["sampled"]


def test_a_failing_or_hanging_collector_costs_only_spans(keyleash, api, collector):
    collector.route("*")(lambda exchange: exchange.reply(503))
    agent = start(keyleash, api)
    assert read(agent).ok
    wait_until(lambda: total(keyleash, "spans_dropped_total") == 1)
    assert "503" in keyleash.log
    collector.route("*")(lambda _: collector.closed.wait())
    assert read(agent).ok
    wait_until(lambda: len(collector.requests) == 2)
    assert read(agent).ok and keyleash.stop() == 0


def test_variables_meant_for_other_programs_turn_nothing_on(keyleash, api, collector):
    keyleash.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = keyleash.env.pop("KEYLEASH_TRACES_URL")
    assert read(start(keyleash, api)).ok
    keyleash.stop()
    assert collector.connections == []
