//! `bloomgate init`: writing a starter set-up, and printing the lines for the mail server.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;

use super::mta::postfix::Postfix;
use super::mta::survey::Survey;
use super::mta::{Mta, MtaFlags, lines};
use super::output;
use crate::address::Key;
use crate::config::{DEFAULT_CONFIG, Protocol, Settings, SettingsLoader, Socket};
use crate::daemon::control::{self, ControlError, Request};
use crate::engine::SiteRules;

const STARTER_SETTINGS: &str = include_str!("../../packaging/bloomgate.toml");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mta: MtaFlags,
    /// The settings to write; the starter lists go beside them. No file is overwritten
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    /// Where the daemon is to keep its state [default: /var/lib/bloomgate]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Where the mail server is to reach the daemon: inet:HOST:PORT or unix:PATH
    #[arg(long)]
    socket: Option<Socket>,
    /// A domain of your own, beside those in the mail server's settings (repeatable)
    #[arg(long, value_name = "DOMAIN")]
    protect: Vec<String>,
    /// Set `dry_run = true`, so that hits are logged and no mail is blocked yet
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mta, mta_config) = args.mta.find().context(
        "no mail server's settings are on this machine; name yours with --mta postfix, exim, opensmtpd or sendmail",
    )?;
    let postfix = mta_config.as_deref().filter(|_| mta == Mta::Postfix).map(Postfix::read);
    let postfix = postfix.transpose().context("cannot read Postfix's settings")?;
    let config = absolute(&args.config)?;
    let loader = SettingsLoader { config: Some(config.clone()), ..SettingsLoader::default() };
    let present = config.exists().then(|| loader.load()).transpose()?;
    let state_dir = args.state.as_deref().or(present.as_ref().map(|it| &*it.state_dir));
    let mut survey = match (&postfix, &mta_config) {
        (Some(postfix), _) => Survey::of_postfix(postfix, Some(&config), state_dir),
        (None, Some(path)) => Survey::of_text(mta, path)?,
        (None, None) => Survey::default(),
    };
    for name in &args.protect {
        let key = Key::domain(name).with_context(|| format!("--protect {name:?}"))?;
        survey.domains.insert(key.to_string());
    }

    let socket = choose_socket(&args, mta.protocol(), present.as_ref(), postfix.as_ref())?;
    let mta_lines = lines::for_mta(mta, &socket, postfix.as_ref())?;
    let wanted = wanted_settings(&args, mta.protocol(), &socket, &survey, present.as_ref())?;

    let mut paragraphs = vec![match present {
        None => write_starter(&config, &wanted)?,
        Some(_) => describe_additions(&config, &wanted),
    }];
    paragraphs.extend(survey_warnings(mta, &survey));
    if mta_config.is_none() {
        paragraphs.push(format!(
            "{mta}'s settings were not found, so nothing was taken from them; --mta-config names them.\n"
        ));
    }
    if let Socket::Unix(path) = &socket {
        paragraphs.push(lines::for_socket_unit(mta, path));
    }
    let (start, flag) = match config == Path::new(DEFAULT_CONFIG) {
        true => ("systemctl restart bloomgate".into(), String::new()),
        false => {
            let flag = format!(" --config {}", config.display());
            (format!("bloomgate serve{flag}"), flag)
        }
    };
    let dry_run = match args.dry_run || present.is_some_and(|it| it.site.dry_run) {
        true => {
            "With `dry_run = true`, hits are logged and nothing is blocked until you remove it."
        }
        false => "To log hits for a while and block nothing yet, set `dry_run = true`.",
    };
    paragraphs.extend([
        format!("Start the daemon with `{start}`.\n"),
        mta_lines,
        format!("`bloomgate doctor{flag}` checks the result.\n{dry_run}\n"),
    ]);
    output::print(paragraphs.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// The paragraphs about what could not be taken from the mail server, or needs a second look.
fn survey_warnings(mta: Mta, survey: &Survey) -> Vec<String> {
    let mut paragraphs = Vec::new();
    for item in &survey.left_out {
        paragraphs.push(format!(
            "Not taken from {mta}: {item}. Add to `protect` or `networks` by hand what belongs there.\n"
        ));
    }
    for (key, tables, _) in survey.tables(None) {
        paragraphs.extend(tables.unusable.iter().map(|table| {
            format!("The daemon cannot use {table}. For lists per mailbox, name a text copy in `{key}` under [recipients].\n")
        }));
    }
    let remote = survey.networks.iter().filter(|network| !network.addr().is_loopback());
    let remote: Vec<_> = remote.map(ToString::to_string).collect();
    if !remote.is_empty() {
        paragraphs.push(format!(
            "No mail from `networks` under [exempt] is ever blocked. If outside mail reaches you through\n\
             a relay or backup MX in {}, take that network out, and leave it in `relays`.\n",
            remote.join(", ")
        ));
    }
    paragraphs
}

/// Chooses where the mail server is to reach the daemon: at `--socket`, at a configured listener, or
/// at the usual port. It avoids the ports of Postfix's other milters.
fn choose_socket(
    args: &Args,
    protocol: Protocol,
    present: Option<&Settings>,
    postfix: Option<&Postfix>,
) -> Result<Socket> {
    if let Some(socket) = &args.socket {
        ensure!(
            !socket.is_tls(),
            "a mail server reaches bloomgate without TLS; use inet: or unix:"
        );
        return Ok(socket.clone().within(&std::env::current_dir()?));
    }
    let endpoints = present.map_or(&[][..], |settings| settings.listen.endpoints(protocol));
    // OpenDKIM and OpenDMARC are often given the same ports.
    let milters = postfix.map_or("", |postfix| postfix.get("smtpd_milters"));
    let is_other_milters = |socket: &Socket| {
        let Socket::Inet { host, port, .. } = socket else { return false };
        let is_in_use = |error: io::Error| error.kind() == io::ErrorKind::AddrInUse;
        milters.contains(&format!(":{port}"))
            && present.is_some_and(is_daemon_stopped)
            && TcpListener::bind((host.as_str(), *port)).is_err_and(is_in_use)
    };
    let mut sockets = endpoints.iter().map(|endpoint| &endpoint.socket);
    if let Some(socket) = sockets.find(|socket| !socket.is_tls() && !is_other_milters(socket)) {
        return Ok(socket.clone());
    }
    let mut socket = lines::usual_socket(protocol);
    while let Socket::Inet { port, .. } = &mut socket
        && milters.contains(&format!(":{port}"))
    {
        *port += 1;
    }
    Ok(socket)
}

fn is_daemon_stopped(settings: &Settings) -> bool {
    let answer = control::ask::<IgnoredAny>(&settings.state_dir, &Request::Listeners);
    matches!(answer, Err(ControlError::NoDaemon(_)))
}

const STARTER_LISTS: [(&str, &str); 2] = [
    ("lists/block.txt", include_str!("../../lists/block.txt")),
    ("lists/allow.txt", include_str!("../../lists/allow.txt")),
];

/// A line of `bloomgate.toml`.
struct Setting {
    /// Empty for a key above the first section.
    section: &'static str,
    key: &'static str,
    /// The value as TOML.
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

/// Quotes a text for TOML, which accepts a JSON string.
fn quoted(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}

/// The settings that `init` wants and that differ from the present ones, or from the defaults.
fn wanted_settings(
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
        let all = tables.merged_with(&loaded);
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

/// `present` with the new items of `found` appended. `None` if none is new.
fn extended<'a, T: PartialEq + Clone + 'a>(
    present: Vec<T>,
    found: impl IntoIterator<Item = &'a T>,
) -> Option<Vec<T>> {
    let new: Vec<_> = found.into_iter().filter(|item| !present.contains(item)).cloned().collect();
    (!new.is_empty()).then(|| [present, new].concat())
}

/// Writes the starter settings with `wanted` filled in, and the starter lists. Returns what to tell
/// the user.
fn write_starter(config: &Path, wanted: &[Setting]) -> Result<String> {
    let fill_in = |line: &str| {
        let key = line.trim_start_matches('#').split(" = ").next();
        match wanted.iter().find(|setting| Some(setting.key) == key) {
            Some(setting) => setting.line() + "\n",
            // The starter's milter socket is commented out if another protocol is used.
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

/// Writes a new file, and fails if it exists.
fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(text.as_bytes())
}

/// Tells the user what to set in settings that exist already.
fn describe_additions(config: &Path, wanted: &[Setting]) -> String {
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
