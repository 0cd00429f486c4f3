"""The last example of docs/guide/monitoring.md, under OpenTelemetry's SDK."""

from support.programs import python
from test_docs import ROOT, blocks

CHECK = """
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, exported = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(exported))
trace.set_tracer_provider(provider)
with tracer.start_as_current_span("request"):
    key = engine.generate_key(cf.Ed25519(), label="traced")
    try:
        key.public_key().verify(bytes(64), b"message")
    except cf.InvalidSignature:
        pass

generate, verify, request = exported.get_finished_spans()
assert (generate.name, generate.status.is_ok) == ("generate", True)
assert (verify.name, verify.status.description) == ("verify", "InvalidSignature")
assert verify.attributes["cryptoframe.label"] == "traced"
assert verify.parent.span_id == request.context.span_id
assert verify.end_time > verify.start_time
"""


def test_calls_become_spans_under_the_caller_s(tmp_path):
    examples = blocks(ROOT / "docs/guide/monitoring.md", "python")
    assert python("\n".join([*examples, CHECK]), cwd=tmp_path).stderr == ""
