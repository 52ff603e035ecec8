//! Typed, strict settings. `docs/settings.md` describes each.

mod checks;
mod dns;
mod file;
mod learn;
mod list;
mod listen;
mod loader;
mod recipients;
mod sections;
mod source;

use std::path::PathBuf;

use crate::address::Key;
use crate::compile::guard::Guard;
use crate::engine::SiteRules;
use crate::history::Limits;
use crate::verify::Verifier;

pub use crate::live::LIVE_LIST;
pub use dns::{DnsSettings, ZoneSettings};
pub use file::DEFAULT_TAG_HEADER;
pub use learn::LearnSettings;
pub use list::ListSettings;
pub use listen::{Endpoint, FileMode, ListenSettings, Network, Protocol, Socket, TlsSettings};
pub use loader::{DEFAULT_CONFIG, SettingsLoader};
pub use recipients::text_of_table;
pub use sections::{HttpSettings, LiveSettings, LogFormat, LogLevel, LogSettings};
pub use source::{CommandSettings, FeedSettings, Source};

/// The settings, all checked, and with every path absolute.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The file that was read, if any.
    pub file: Option<PathBuf>,
    /// Whether that file is blank, as if half saved.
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
    /// The guard for untrusted lists, which knows all the site's domains and networks.
    pub guard: Guard,
    pub tag_header: String,
    pub watch: bool,
    pub listen: ListenSettings,
    pub log: LogSettings,
    pub dns: DnsSettings,
    pub http: HttpSettings,
    pub live: LiveSettings,
    pub learn: LearnSettings,
    pub history: Limits,
    pub verifier: Verifier,
}

impl Settings {
    pub fn live_options(&self) -> crate::live::LiveOptions {
        self.live.options(&self.state_dir, self.dns.sha1)
    }

    /// Fails if the settings file is gone or blank, as if half saved. `serving` are the settings
    /// that a reload would replace.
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

    /// The lists and the tables of aliases and mailboxes, each of which is compiled into an index.
    pub fn lists_and_aliases(&self) -> impl Iterator<Item = &ListSettings> {
        self.lists.iter().chain(&self.aliases).chain(&self.mailboxes)
    }
}
