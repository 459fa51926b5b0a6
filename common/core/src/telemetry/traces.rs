//! W3C trace context, always; and OpenTelemetry spans, when the `OTEL_*` variables ask for them.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState, TracerProvider};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::context::Context;

/// The target of the spans that carry request ids. They stay on whatever the log levels are.
pub const SPANS: &str = "gmap::span";

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// The tracer, if an OTLP endpoint is set and tracing is not turned off.
pub(super) fn init(service: &'static str) -> anyhow::Result<Option<SdkTracer>> {
    let has_endpoint = !exporter_variable("ENDPOINT").is_empty();
    if !has_endpoint
        || variable("OTEL_SDK_DISABLED") == "true"
        || variable("OTEL_TRACES_EXPORTER") == "none"
    {
        return Ok(None);
    }
    crate::tls::install();
    let mut resource = Resource::builder();
    let is_named = EnvResourceDetector::new()
        .detect()
        .get(&"service.name".into())
        .is_some();
    if !is_named && variable("OTEL_SERVICE_NAME").is_empty() {
        resource = resource.with_service_name(service);
    }
    // The library would choose JSON wherever it can, but the specification's default is protobuf.
    let protocol = match exporter_variable("PROTOCOL").as_str() {
        "http/json" => Protocol::HttpJson,
        _ => Protocol::HttpBinary,
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(protocol)
        .build()?;
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build();
    Ok(Some(PROVIDER.get_or_init(|| provider).tracer("gmap")))
}

/// For when the log is set up, which the exporter has to be before.
pub(super) fn warn_of_ignored_variables() {
    let choices = [
        ("PROTOCOL", ["http/protobuf", "http/json"]),
        ("COMPRESSION", ["none", "gzip"]),
    ];
    for (name, [default, other]) in choices {
        let value = exporter_variable(name);
        if PROVIDER.get().is_some() && !["", default, other].contains(&value.as_str()) {
            tracing::warn!(
                "OTEL_EXPORTER_OTLP_{name} takes {default} or {other}, not {value:?}; using {default}"
            );
        }
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default().to_lowercase()
}

/// The variable for traces, or else the one for all signals.
fn exporter_variable(name: &str) -> String {
    let for_traces = variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
    if for_traces.is_empty() {
        variable(&format!("OTEL_EXPORTER_OTLP_{name}"))
    } else {
        for_traces
    }
}

/// Sends the spans that are still queued.
pub fn flush() {
    if let Some(provider) = PROVIDER.get() {
        let _ = provider.shutdown_with_timeout(Duration::from_millis(700));
    }
}

/// Puts `span` in the trace that `traceparent` names, or in a new one.
pub fn join(span: &Span, traceparent: Option<&str>) -> SpanContext {
    let carrier: HashMap<_, _> = traceparent
        .map(|value| ("traceparent".to_owned(), value.to_owned()))
        .into_iter()
        .collect();
    let parent = TraceContextPropagator::new()
        .extract_with_context(&opentelemetry::Context::new(), &carrier);
    let inherited = Some(parent.span().span_context().clone()).filter(SpanContext::is_valid);
    if PROVIDER.get().is_some() {
        let _ = span.set_parent(parent);
    }
    let new = || {
        let (trace, span) = (fastrand::u128(1..).into(), fastrand::u64(1..).into());
        SpanContext::new(trace, span, TraceFlags::SAMPLED, false, TraceState::NONE)
    };
    let trace = exported(span).or(inherited).unwrap_or_else(new);
    span.record("trace_id", tracing::field::display(trace.trace_id()));
    trace
}

/// The `traceparent` for work that the current span causes.
pub fn traceparent() -> Option<String> {
    let trace = exported(&Span::current()).or_else(|| Some(Context::current()?.trace))?;
    Some(format!(
        "00-{}-{}-{:02x}",
        trace.trace_id(),
        trace.span_id(),
        trace.trace_flags()
    ))
}

/// Names `span` for the exporter only, which keeps the logs' lines short.
pub fn describe(span: &Span, name: impl FnOnce() -> String, status: Option<u16>, failed: bool) {
    if PROVIDER.get().is_none() {
        return;
    }
    let context = span.context();
    context.span().update_name(name());
    if let Some(status) = status {
        span.set_attribute("http.response.status_code", i64::from(status));
    }
    if failed {
        span.set_status(opentelemetry::trace::Status::error(""));
    }
}

/// What to give a span as `otel.kind`: nothing unless spans are exported.
pub fn kind(kind: &'static str) -> Option<&'static str> {
    PROVIDER.get().map(|_| kind)
}

fn exported(span: &Span) -> Option<SpanContext> {
    PROVIDER.get()?;
    Some(span.context().span().span_context().clone()).filter(SpanContext::is_valid)
}
