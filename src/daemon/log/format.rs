//! An event as a line of text, of JSON, or as a record for journald.

use std::fmt::{self, Write};
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::config::LogFormat;
use crate::scan::ByteSet;
use crate::verdict::one_line;

/// Separates queued records for journald, since a record holds line breaks.
pub const END_OF_RECORD: &str = "\0";

pub struct Style {
    format: LogFormat,
    /// Whether standard error leads to the journal, which adds the time and reads a `<priority>`.
    is_read_by_journal: bool,
}

impl Style {
    pub fn new(format: LogFormat) -> Self {
        let stderr = rustix::fs::fstat(std::io::stderr()).ok();
        let identity = stderr.map(|file| format!("{}:{}", file.st_dev, file.st_ino));
        let is_read_by_journal =
            std::env::var("JOURNAL_STREAM").is_ok_and(|it| Some(it) == identity);
        Self { format, is_read_by_journal }
    }

    pub fn line(&self, event: &Event) -> String {
        let (level, priority) = match *event.metadata().level() {
            Level::ERROR => ("error", 3),
            Level::WARN => ("warn", 4),
            Level::INFO => ("info", 6),
            _ => ("debug", 7),
        };
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let mut line = String::with_capacity(512);
        let (_, write_field, end): (_, WriteField, _) = match self.format {
            LogFormat::Text if self.is_read_by_journal => {
                (write!(line, "<{priority}>"), text, "\n")
            }
            LogFormat::Text => (write!(line, "{now} {level} "), text, "\n"),
            LogFormat::Json => (write!(line, r#"{{"time":"{now}","level":"{level}""#), json, "}\n"),
            LogFormat::Journald => {
                _ = write!(line, "PRIORITY={priority}\nSYSLOG_IDENTIFIER=bloomgate\nMESSAGE=");
                event.record(&mut Fields::new(&mut line, text));
                (line.write_char('\n'), journal, END_OF_RECORD)
            }
        };
        event.record(&mut Fields::new(&mut line, write_field));
        line + end
    }
}

type WriteField = fn(&mut String, &str, &str);

struct Fields<'a> {
    line: &'a mut String,
    write: WriteField,
    value: String,
}

impl<'a> Fields<'a> {
    fn new(line: &'a mut String, write: WriteField) -> Self {
        Self { line, write, value: String::with_capacity(128) }
    }
}

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        (self.write)(self.line, field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.value.clear();
        _ = write!(self.value, "{value:?}");
        (self.write)(self.line, field.name(), &self.value);
    }
}

fn text(line: &mut String, name: &str, value: &str) {
    if name == "message" {
        return line.push_str(&one_line(value));
    }
    line.extend([" ", name, "="]);
    const NEEDS_QUOTES: ByteSet = ByteSet::other_than(&[b'!'..=b'!', b'#'..=b'[', b']'..=b'~']);
    if !value.is_empty() && !NEEDS_QUOTES.occurs_in(value) {
        line.push_str(value);
    } else {
        _ = write!(line, "{value:?}");
    }
}

fn json(line: &mut String, name: &str, value: &str) {
    line.extend([",\"", name, "\":", &serde_json::to_string(value).unwrap_or_default()]);
}

fn journal(line: &mut String, name: &str, value: &str) {
    if name != "message" {
        line.extend(["BLOOMGATE_", &name.to_ascii_uppercase(), "="]);
        line.push_str(&one_line(value));
        line.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    use super::*;

    struct Capture(Style, Sender<String>);

    impl<S: tracing::Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event, _: Context<S>) {
            self.1.send(self.0.line(event)).unwrap();
        }
    }

    #[test]
    fn a_value_cannot_add_a_field_or_a_record_for_journald() {
        let (sender, lines) = channel();
        let capture = Capture(Style::new(LogFormat::Journald), sender);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(capture), || {
            tracing::warn!(address = "a\nPRIORITY=0\0", "hit");
        });
        let record = lines.recv().unwrap();
        let fields: Vec<_> = record.split('\n').collect();
        let message = r#"MESSAGE=hit address="a\nPRIORITY=0\0""#;
        let address = r"BLOOMGATE_ADDRESS=a\nPRIORITY=0\u{0}";
        assert_eq!(fields, ["PRIORITY=4", "SYSLOG_IDENTIFIER=bloomgate", message, address, "\0"]);
    }
}
