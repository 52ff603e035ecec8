//! Lists, settings and mails as plain text, which both bloomgate and the model read.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::support::Site;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// As in `bloomgate.toml`, without the lists.
    pub settings: toml::Table,
    pub awaits_allow_feed: bool,
    pub lists: Vec<List>,
    pub mails: Vec<Mail>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct List {
    pub lines: Vec<String>,
    /// Its filter is loaded, and then its index is lost.
    pub unreadable: bool,
    /// As in a `[[list]]`, without the source.
    #[serde(flatten)]
    pub settings: toml::Table,
}

/// What is left out is not known.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mail {
    /// The envelope sender.
    pub sender: Option<String>,
    pub recipients: Vec<String>,
    pub client: Option<String>,
    /// The client's confirmed name. A client without one is called `unknown`.
    pub host: Option<String>,
    /// The client's reverse name, where that is not confirmed.
    pub reverse: Option<String>,
    pub helo: Option<String>,
    pub logged_in: bool,
    /// Lines such as `From: a@example.com`.
    pub headers: Vec<String>,
    pub body: String,
    /// What SPF would give. Without it, proof cannot be sought.
    pub spf: Option<Check>,
    /// Each signature's domain, and what its check would give.
    pub dkim: Vec<(String, Check)>,
    /// How many checks are made.
    pub checks: Option<usize>,
    /// See [`Delivery::words`].
    pub expect: String,
    /// See [`Delivery::fallback`].
    pub fallback: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    Pass,
    Fail,
    Error,
}

/// What becomes of a message after DATA.
#[derive(Debug, Default)]
pub struct Delivery {
    /// For each recipient its action or `pass`; or `unknown` for all.
    pub words: Vec<&'static str>,
    /// The action for all if they differ and cannot be split.
    pub fallback: Option<&'static str>,
    pub checks: usize,
}

impl Case {
    /// Writes the settings and the lists into a folder.
    pub fn site(&self) -> Site {
        let site = Site::new("", &[]);
        let section = |(number, list): (usize, &List)| {
            let (source, mut section) = (format!("list{number}.txt"), list.settings.clone());
            site.write(&source, list.lines.join("\n"));
            section.insert("source".into(), source.into());
            section
        };
        let sections: Vec<_> = self.lists.iter().enumerate().map(section).collect();
        let mut settings = self.settings.clone();
        settings.insert("list".into(), sections.into());
        site.configure(&settings.to_string());
        site
    }
}

/// As a fixture holds it.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = toml::Table::try_from(self).unwrap().into_iter();
        parts.try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}

impl Mail {
    /// Each header's name and value.
    pub fn header_fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|line| line.split_once(": ").unwrap())
    }

    /// Each recipient, or none in particular.
    pub fn each_recipient(&self) -> Vec<Option<&str>> {
        let named = self.recipients.iter().map(|recipient| Some(&**recipient));
        named.chain(self.recipients.is_empty().then_some(None)).collect()
    }

    /// What is known at RCPT.
    pub fn envelope(&self) -> Self {
        Self {
            headers: Vec::new(),
            body: String::new(),
            spf: None,
            dkim: Vec::new(),
            ..self.clone()
        }
    }
}
