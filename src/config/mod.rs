//! Typed, strict settings. `docs/settings.md` describes each.

mod checks;
mod command;
mod dns;
mod feed;
mod file;
mod history;
mod http;
mod list;
mod listen;
mod live;
mod log;
mod recipe;
mod recipients;

use std::path::PathBuf;

use crate::address::Key;
use crate::compile::guard::Guard;
use crate::engine::SiteRules;
use crate::history::Limits;
use crate::verify::Verifier;

pub use command::CommandSettings;
pub use dns::{DnsSettings, ZoneSettings};
pub use feed::FeedSettings;
pub use file::DEFAULT_TAG_HEADER;
pub use http::HttpSettings;
pub use list::{ListSettings, Source};
pub use listen::{Endpoint, FileMode, ListenSettings, Network, Protocol, Socket, TlsSettings};
pub use live::{LIVE_LIST, LiveSettings};
pub use log::{LogFormat, LogLevel, LogSettings};
pub use recipe::{DEFAULT_CONFIG, Recipe};
pub use recipients::text_of_table;

/// Everything checked, and every path absolute.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The file that was read, if any.
    pub file: Option<PathBuf>,
    /// It holds nothing at all, as if half saved.
    pub has_blank_file: bool,
    pub state_dir: PathBuf,
    pub site: SiteRules,
    pub lists: Vec<ListSettings>,
    /// The alias tables, in the order in which they are asked.
    pub aliases: Vec<ListSettings>,
    /// The tables that name the site's mailboxes.
    pub mailboxes: Vec<ListSettings>,
    /// The site's own domains, which no untrusted list may block.
    pub protect: Vec<Key<'static>>,
    /// The networks in `protect`.
    pub protect_networks: Vec<crate::entry::Network>,
    /// Knows all the site's domains and networks.
    pub guard: Guard,
    pub tag_header: String,
    pub watch: bool,
    pub listen: ListenSettings,
    pub log: LogSettings,
    pub dns: DnsSettings,
    pub http: HttpSettings,
    pub live: LiveSettings,
    pub history: Limits,
    pub verifier: Verifier,
}

impl Settings {
    /// For a daemon that is to serve these, at its start or in place of `serving`.
    pub fn check_not_emptied(&self, serving: Option<&Self>) -> anyhow::Result<()> {
        let had_content = serving.filter(|old| !old.has_blank_file).and_then(|it| it.file.as_ref());
        match (&self.file, had_content) {
            (None, Some(file)) => anyhow::bail!("{} is gone; restore it", file.display()),
            (Some(file), _)
                if self.has_blank_file && (had_content.is_some() || self.lists.is_empty()) =>
            {
                anyhow::bail!(
                    "{} is empty, as if half saved; restore it or, if that is meant, write a comment in it",
                    file.display()
                )
            }
            _ => Ok(()),
        }
    }

    /// All that is compiled into an index.
    pub fn lists_and_aliases(&self) -> impl Iterator<Item = &ListSettings> {
        self.lists.iter().chain(&self.aliases).chain(&self.mailboxes)
    }
}
