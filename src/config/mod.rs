//! Typed, strict settings. `docs/settings.md` describes each.

mod dns;
mod feed;
mod file;
mod http;
mod list;
mod listen;
mod live;
mod log;
mod recipe;

use std::path::PathBuf;

use crate::address::Key;
use crate::decision::SiteRules;

pub use dns::*;
pub use feed::*;
pub use http::*;
pub use list::{ListSettings, Source};
pub use listen::*;
pub use live::*;
pub use log::*;
pub use recipe::{DEFAULT_CONFIG, Recipe};

/// Everything checked, and every path absolute.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The file that was read, if any.
    pub file: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub site: SiteRules,
    pub lists: Vec<ListSettings>,
    /// The site's own domains, which no untrusted list may block.
    pub protect: Vec<Key<'static>>,
    pub tag_header: String,
    pub watch: bool,
    pub listen: ListenSettings,
    pub log: LogSettings,
    pub dns: DnsSettings,
    pub http: HttpSettings,
    pub live: LiveSettings,
}
