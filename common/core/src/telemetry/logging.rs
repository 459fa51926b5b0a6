//! The process's log: text or JSON, with levels that can change while it runs.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use super::output::{Output, briefly};
use super::repeats::{Repeats, SUM_UP_EVERY};
use super::{Reading, SPANS, Samples, traces};
use crate::config::{Config, ConfigError, Section};

/// The logger that all others inherit from.
pub const ROOT: &str = "ROOT";
const MAX_LOGGERS: usize = 1000;
const LEVELS: [Level; 5] = [
    Level::ERROR,
    Level::WARN,
    Level::INFO,
    Level::DEBUG,
    Level::TRACE,
];

/// By logger name, with dots between its steps as in Spring.
pub type Levels = BTreeMap<String, LevelFilter>;

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static LOG: OnceLock<(Output, Repeats)> = OnceLock::new();
static IN_EFFECT: Mutex<Levels> = Mutex::new(Levels::new());
static LINES: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];

/// The format and the levels to start with.
pub struct LogSettings {
    json: bool,
    levels: Levels,
}

/// Reads the log's settings, and has a refresh update its levels.
pub fn configure(config: &Config) -> Result<LogSettings, ConfigError> {
    let json = config.fixed(|root| {
        let known = |format: &str| match format.to_lowercase() {
            format if format == "text" || format == "json" => Ok(format),
            _ => Err("text or json".to_owned()),
        };
        Ok(root.get_with("gmap.logFormat", "text".to_owned(), known)? == "json")
    })?;
    let levels = config.peek(read_levels)?;
    // Levels set through the actuator stay until the file's own levels change.
    let from_file = Mutex::new(levels.clone());
    config.on_refresh(
        |root, _| read_levels(root),
        move |levels: Levels| {
            if std::mem::replace(&mut *from_file.lock(), levels.clone()) != levels {
                change(|in_effect| *in_effect = levels);
            }
        },
    );
    Ok(LogSettings { json, levels })
}

/// Sets the log up, unless this process has one already.
pub fn init(
    LogSettings { json, levels }: LogSettings,
    service: &'static str,
) -> anyhow::Result<()> {
    let (filter, handle) = reload::Layer::new(targets(&levels));
    if FILTER.set(handle).is_err() {
        return Ok(());
    }
    *IN_EFFECT.lock() = levels;
    let (output, repeats) = LOG.get_or_init(|| (Output::start(), Repeats::default()));
    let lines = fmt::layer().with_writer(output.writer());
    let lines = if json {
        lines
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .boxed()
    } else {
        lines
            .compact()
            .with_target(false)
            .with_ansi(std::io::stdout().is_terminal())
            .boxed()
    };
    let spans = traces::init(service)?.map(|tracer| {
        let ours = Targets::new()
            .with_target(SPANS, Level::TRACE)
            .with_target("gmap_resilience", Level::INFO);
        tracing_opentelemetry::layer()
            .with_tracer(tracer)
            .with_location(false)
            .with_threads(false)
            .with_filter(ours)
    });
    tracing_subscriber::registry()
        .with(filter)
        .with(lines.with_filter(repeats.clone()))
        .with(spans)
        .with(LineCounter)
        .try_init()?;
    traces::warn_of_ignored_variables();
    std::thread::spawn(|| keep_summing_up(output, repeats));
    Ok(())
}

/// Sends panics to the log, since standard error could stall a thread that serves requests.
pub fn log_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match LOG.get() {
        Some(_) => tracing::error!("{panic}"),
        None => usual(panic),
    }));
}

fn keep_summing_up(output: &Output, repeats: &Repeats) {
    let mut told = 0;
    loop {
        std::thread::sleep(SUM_UP_EVERY);
        repeats.sum_up();
        let dropped = output.dropped();
        if dropped > told {
            tracing::warn!(
                "{dropped} log lines were dropped so far, since standard output was not read"
            );
            told = dropped;
        }
    }
}

/// Writes out the log, and then `last_words` to standard error, unless nobody reads them.
pub fn finish(last_words: Option<String>) {
    if let Some((output, repeats)) = LOG.get() {
        repeats.sum_up();
        output.finish();
    }
    if let Some(last_words) = last_words {
        briefly(move || eprintln!("{last_words}"));
    }
}

fn read_levels(root: &Section<'_>) -> Result<Levels, ConfigError> {
    // The job library would log whole payloads, and Postgres's notices are chatter.
    let defaults = [
        (ROOT, LevelFilter::INFO),
        ("graphile_worker", LevelFilter::OFF),
        ("opentelemetry", LevelFilter::WARN),
        ("sqlx", LevelFilter::WARN),
    ];
    let mut levels: Levels = defaults
        .map(|(name, level)| (name.to_owned(), level))
        .into();
    for (name, entry) in root.section("logging.level").leaves() {
        let known = |text: &str| match parse_level(text) {
            Some(_) => Ok(text.to_uppercase()),
            None => Err(EXPECTED_LEVEL.to_owned()),
        };
        let written = entry.get_with("", String::new(), known)?;
        if let Some(level) = parse_level(&written) {
            levels.insert(logger_name(&name), level);
        }
    }
    Ok(levels)
}

/// For a message about a level that is not known.
pub const EXPECTED_LEVEL: &str = "one of OFF, ERROR, WARN, INFO, DEBUG and TRACE";

/// A level by Spring's name for it.
pub fn parse_level(text: &str) -> Option<LevelFilter> {
    match text.to_uppercase().as_str() {
        "OFF" | "FALSE" => Some(LevelFilter::OFF),
        "FATAL" => Some(LevelFilter::ERROR),
        name => LEVELS
            .into_iter()
            .find(|level| level.as_str() == name)
            .map(LevelFilter::from),
    }
}

/// The usual spelling of a logger, with dots between its steps.
pub fn logger_name(name: &str) -> String {
    if name.eq_ignore_ascii_case(ROOT) {
        return ROOT.to_owned();
    }
    // A variable's name cannot tell `gmap_common` from `gmap.common`.
    name.replace("::", ".").replacen("gmap.", "gmap_", 1)
}

/// The levels in effect.
pub fn levels() -> Levels {
    IN_EFFECT.lock().clone()
}

/// Sets one logger's level, or with `None` lets it inherit. It is false if there are too many.
pub fn set_level(name: &str, level: Option<LevelFilter>) -> bool {
    change(|levels| {
        let Some(level) = level else {
            levels.remove(name);
            return true;
        };
        let has_room = levels.len() < MAX_LOGGERS || levels.contains_key(name);
        if has_room {
            levels.insert(name.to_owned(), level);
        }
        has_room
    })
}

fn change<T>(edit: impl FnOnce(&mut Levels) -> T) -> T {
    let mut levels = IN_EFFECT.lock();
    let result = edit(&mut levels);
    levels.entry(ROOT.to_owned()).or_insert(LevelFilter::INFO);
    if let Some(filter) = FILTER.get() {
        let _ = filter.reload(targets(&levels));
    }
    result
}

fn targets(levels: &Levels) -> Targets {
    let mut targets = Targets::new();
    for (name, level) in levels {
        if name == ROOT {
            targets = targets.with_default(*level);
            continue;
        }
        let target = name.replace('.', "::");
        // To its users the kit is one crate, whatever it is made of.
        if let Some(module) = target.strip_prefix("gmap_common") {
            for part in ["core", "http", "database", "admin"] {
                let is_whole_part = module.strip_prefix("::") == Some(part);
                let module = if is_whole_part { "" } else { module };
                targets = targets.with_target(format!("gmap_{part}{module}"), *level);
            }
        }
        targets = targets.with_target(target, *level);
    }
    targets.with_target(SPANS, Level::INFO)
}

struct LineCounter;

impl<S: Subscriber> Layer<S> for LineCounter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Some(index) = LEVELS
            .iter()
            .position(|level| level == event.metadata().level())
        {
            LINES[index].fetch_add(1, Ordering::Relaxed);
        }
    }
}

pub(crate) fn observe(samples: &mut Samples) {
    let dropped = LOG.get().map_or(0, |(output, _)| output.dropped());
    samples.push(
        "logs.dropped",
        "Log lines that nobody read in time",
        &[],
        Reading::Counter(dropped),
    );
    for (level, lines) in LEVELS.iter().zip(&LINES) {
        samples.push(
            "logs",
            "Log lines",
            &[("level", level.as_str())],
            Reading::Counter(lines.load(Ordering::Relaxed)),
        );
    }
}
