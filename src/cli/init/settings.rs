//! The settings that `init` writes, or asks to have added to those that are there.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, absolute};

use anyhow::Result;

use super::Args;
use crate::address::Key;
use crate::cli::mta::survey::Survey;
use crate::config::{Protocol, Settings, Socket};
use crate::engine::SiteRules;

const STARTER_SETTINGS: &str = include_str!("../../../packaging/bloomgate.toml");
const STARTER_LISTS: [(&str, &str); 2] = [
    ("lists/block.txt", include_str!("../../../lists/block.txt")),
    ("lists/allow.txt", include_str!("../../../lists/allow.txt")),
];

/// A line of the settings.
pub struct Setting {
    section: &'static str,
    key: &'static str,
    value: String,
}

impl Setting {
    fn text(section: &'static str, key: &'static str, text: impl Display) -> Self {
        Self { section, key, value: quoted(text) }
    }

    fn array(
        section: &'static str,
        key: &'static str,
        items: impl IntoIterator<Item: Display>,
    ) -> Self {
        let items: Vec<_> = items.into_iter().map(quoted).collect();
        Self { section, key, value: format!("[{}]", items.join(", ")) }
    }

    fn line(&self) -> String {
        format!("{} = {}", self.key, self.value)
    }
}

/// A JSON string is a TOML string too.
fn quoted(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}

/// What differs from the present settings, or from the defaults.
pub fn wanted(
    args: &Args,
    protocol: Protocol,
    socket: &Socket,
    survey: &Survey,
    present: Option<&Settings>,
) -> Result<Vec<Setting>> {
    let mut wanted = Vec::new();
    if args.dry_run && !present.is_some_and(|settings| settings.site.dry_run) {
        wanted.push(Setting { section: "", key: "dry_run", value: "true".into() });
    }
    let protected = present.iter().flat_map(|settings| &settings.protect).map(Key::to_string);
    let networks = present.iter().flat_map(|it| &it.protect_networks).map(ToString::to_string);
    if let Some(all) = extended(protected.chain(networks).collect(), &survey.domains) {
        wanted.push(Setting::array("", "protect", all));
    }
    let site = present.map_or_else(SiteRules::default, |settings| settings.site.clone());
    if let Some(all) = survey.relays_with(&site.relays) {
        wanted.push(Setting::array("", "relays", all));
    }
    let state = args.state.as_deref().map(absolute).transpose()?;
    if let Some(state) = state.filter(|state| present.is_none_or(|it| it.state_dir != *state)) {
        wanted.push(Setting::text("", "state_dir", state.display()));
    }
    let endpoints = present.map_or(&[][..], |settings| settings.listen.endpoints(protocol));
    if !endpoints.iter().any(|endpoint| endpoint.socket == *socket) {
        wanted.push(Setting::text("listen", protocol.name(), socket));
    }
    let exempt = present.map(|settings| settings.site.exempt.networks.clone());
    if let Some(all) = extended(exempt.unwrap_or_default(), &survey.networks) {
        wanted.push(Setting::array("exempt", "networks", all));
    }
    let Some(theirs) = &survey.recipients else { return Ok(wanted) };
    let ours = &site.recipients;
    if theirs.delimiter != ours.delimiter {
        wanted.push(Setting::text("recipients", "delimiter", &theirs.delimiter));
    }
    for (key, tables, loaded) in survey.tables(present) {
        let all = tables.with(&loaded);
        if all != loaded {
            wanted.push(Setting::array("recipients", key, all.iter().map(|it| it.display())));
        }
    }
    let has_aliases =
        !survey.aliases.usable.is_empty() || present.is_some_and(|it| !it.aliases.is_empty());
    if has_aliases && theirs.local_domains != ours.local_domains {
        wanted.push(Setting::array("recipients", "local_domains", &theirs.local_domains));
    }
    if has_aliases && theirs.origin != ours.origin {
        wanted.extend(theirs.origin.iter().map(|name| Setting::text("recipients", "origin", name)));
    }
    Ok(wanted)
}

/// Nothing if there is nothing to add.
fn extended<'a, T: PartialEq + Clone + 'a>(
    present: Vec<T>,
    found: impl IntoIterator<Item = &'a T>,
) -> Option<Vec<T>> {
    let new: Vec<_> = found.into_iter().filter(|item| !present.contains(item)).cloned().collect();
    (!new.is_empty()).then(|| [present, new].concat())
}

pub fn write_starter(config: &Path, wanted: &[Setting]) -> Result<String> {
    let fill_in = |line: &str| {
        let key = line.trim_start_matches('#').split(" = ").next();
        match wanted.iter().find(|setting| Some(setting.key) == key) {
            Some(setting) => setting.line() + "\n",
            None if key == Some(Protocol::Milter.name()) => format!("#{line}\n"),
            None => format!("{line}\n"),
        }
    };
    let settings: String = STARTER_SETTINGS.lines().map(fill_in).collect();
    let lists = STARTER_LISTS.map(|(name, text)| (config.with_file_name(name), text));
    let mut report = String::new();
    for (path, text) in lists.into_iter().chain([(config.into(), &*settings)]) {
        let done = match create(&path, text) {
            Ok(()) => "Wrote",
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => "Kept",
            Err(error) => anyhow::bail!(
                "cannot write {}: {error}; run this as root, or choose another place with --config",
                path.display()
            ),
        };
        report += &format!("{done} {}\n", path.display());
    }
    report.extend(wanted.iter().map(|setting| format!("  {}\n", setting.line())));
    Ok(report)
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(text.as_bytes())
}

pub fn describe_additions(config: &Path, wanted: &[Setting]) -> String {
    let describe = |setting: &Setting| match setting.section {
        "" => format!("{}    # above the first [section]\n", setting.line()),
        section => format!("{}    # under [{section}]\n", setting.line()),
    };
    match wanted {
        [] => format!("Kept {}, which needs no change.\n", config.display()),
        _ => format!(
            "Kept {}. Set these in it:\n\n{}",
            config.display(),
            wanted.iter().map(describe).collect::<String>()
        ),
    }
}
