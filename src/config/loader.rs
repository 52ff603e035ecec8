//! Where settings come from: the file, then `BLOOMGATE_*` variables, then flags.

use std::fs;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use config::builder::DefaultState;
use config::{Config, ConfigBuilder, ConfigError, Environment, File, FileFormat};

use super::Settings;
use super::file::SettingsFile;
use super::list::ListSection;
use crate::engine::ListKind;
use crate::list::ReadOptions;

pub const DEFAULT_CONFIG: &str = "/etc/bloomgate/bloomgate.toml";
const SYSTEM_STATE: &str = "/var/lib/bloomgate";
/// The top-level keys that no section has, for the hint that one is misplaced.
const TOP_KEYS: [&str; 7] =
    ["relays", "state_dir", "on_error", "dry_run", "watch", "tag_header", "protect"];

/// Loads the settings as the command line asked. The daemon keeps it for reloads.
#[derive(Clone, Debug, Default)]
pub struct SettingsLoader {
    pub config: Option<PathBuf>,
    /// Lists named by flags, which come after those of the file.
    pub lists: Vec<(ListKind, PathBuf)>,
    pub read: ReadOptions,
    pub state_dir: Option<PathBuf>,
    /// Dotted keys such as `listen.milter`. Paths in the values must be absolute.
    pub overrides: Vec<(&'static str, config::Value)>,
}

impl SettingsLoader {
    /// The file to read. The default one is used only if no flag names lists or a state directory.
    fn config_file(&self) -> Option<PathBuf> {
        let default = Path::new(DEFAULT_CONFIG);
        let is_default = self.lists.is_empty()
            && self.state_dir.is_none()
            && default.try_exists().unwrap_or(true);
        self.config.clone().or(is_default.then(|| default.into()))
    }

    pub fn load(&self) -> Result<Settings> {
        let file = self.config_file().map(absolute).transpose()?;
        let loaded = self.load_from(file.clone());
        loaded.map_err(|error| without_secrets(error, file.as_deref())).with_context(
            || match file {
                Some(file) => format!("settings in {}", file.display()),
                None => "settings".into(),
            },
        )
    }

    fn load_from(&self, file: Option<PathBuf>) -> Result<Settings> {
        let mut sources = Config::builder();
        let text = file.as_ref().map(fs::read_to_string).transpose()?;
        if let Some(text) = &text {
            sources = sources.add_source(File::from_str(text, FileFormat::Toml));
        }
        let file_alone = sources.clone();
        let variables = Environment::with_prefix("BLOOMGATE").prefix_separator("_").separator("__");
        let arrays = [
            "headers",
            "protect",
            "relays",
            "exempt.recipients",
            "exempt.networks",
            "recipients.aliases",
            "recipients.mailboxes",
            "recipients.local_domains",
            "listen.allow_from",
            "http.hosts",
            "live.headers",
            "dns.name_servers",
        ];
        let variables = arrays.into_iter().fold(variables, Environment::with_list_parse_key);
        sources = sources.add_source(variables.try_parsing(true).list_separator(","));
        for (key, value) in &self.overrides {
            sources = sources.set_override(key, value.clone())?;
        }
        let read = |sources: ConfigBuilder<DefaultState>| {
            sources.build()?.try_deserialize::<SettingsFile>().map_err(with_place)
        };
        let mut written = read(sources).map_err(|error| match read(file_alone) {
            Ok(_) => error.context("overridden by a BLOOMGATE_* variable"),
            Err(in_file) => in_file,
        })?;

        for (kind, path) in &self.lists {
            written.list.push(ListSection::from_flags(absolute(path)?, *kind, &self.read));
        }
        if let Some(state_dir) = &self.state_dir {
            written.state_dir = Some(absolute(state_dir)?);
        }
        let default_state_dir = if file.is_some() { SYSTEM_STATE.into() } else { user_state_dir() };
        let has_blank_file = text.is_some_and(|text| text.trim().is_empty())
            && file.as_deref().is_some_and(Path::is_file);
        Ok(Settings { has_blank_file, ..written.into_settings(file, default_state_dir)? })
    }
}

/// Rewrites an error so that it starts with its key, and numbers lists from one.
fn with_place(mut error: ConfigError) -> anyhow::Error {
    let (ConfigError::At { key, .. } | ConfigError::Type { key, .. }) = &mut error else {
        return error.into();
    };
    let Some(key) = key.take() else { return error.into() };
    let in_array = key.split_once('[').filter(|(array, _)| ["list", "zone"].contains(array));
    let numbered = in_array.and_then(|(array, rest)| {
        let (index, key) = rest.split_once(']')?;
        Some(format!("[[{array}]] number {} {key}", index.parse::<usize>().ok()? + 1))
    });
    let place = match numbered {
        Some(place) => place.trim_end().into(),
        None if key == "list" || key == "zone" => {
            format!("start each {key} with [[{key}]], in double brackets")
        }
        None => key,
    };
    // A line that is appended to the file lands in its last section.
    let is_misplaced = |key: &&str| error.to_string().contains(&format!("unknown field `{key}`"));
    match TOP_KEYS.into_iter().find(is_misplaced) {
        Some(key) => anyhow::anyhow!("{place}: move `{key}` above the first [section]"),
        None => anyhow::Error::from(error).context(place),
    }
}

/// Hides the URLs and commands that a parser's error quotes. They may hold passwords, and a failed
/// reload is logged.
fn without_secrets(error: anyhow::Error, file: Option<&Path>) -> anyhow::Error {
    let text = file.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    let variables = std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"BLOOMGATE_"))
        .map(|(_, value)| value.to_string_lossy().into_owned())
        .collect::<Vec<_>>();
    // A password may hold blanks and quotes, so each of those is only one possible end of a URL.
    let mut url_tails = Vec::new();
    for line in text.lines().chain(variables.iter().map(String::as_str)) {
        for rest in line.match_indices("://").map(|(start, _)| &line[start..]) {
            let ends = rest.match_indices([' ', '\t', '"', '\'']).map(|(end, _)| end);
            url_tails.extend(ends.chain([rest.len()]).map(|end| &rest[..end]));
        }
    }
    url_tails.retain(|tail| tail.len() > "://".len());
    url_tails.sort_by_key(|tail| std::cmp::Reverse(tail.len()));
    let message = format!("{error:#}");
    let mut hidden =
        url_tails.iter().fold(message.clone(), |text, tail| text.replace(tail, "://***"));
    if text.lines().any(|line| !line.trim_start().starts_with('#') && line.contains("command")) {
        let is_quotation = |line: &&str| {
            line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
        };
        hidden = hidden.lines().filter(|line| !is_quotation(line)).collect::<Vec<_>>().join("\n");
    }
    if hidden == message { error } else { anyhow::anyhow!(hidden) }
}

/// The state directory without a settings file. It is the user's own, so that a trial needs no
/// root.
fn user_state_dir() -> PathBuf {
    let xdg =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    base.map_or(SYSTEM_STATE.into(), |base| base.join("bloomgate"))
}
