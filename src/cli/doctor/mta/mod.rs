//! Whether the mail server asks the daemon, and can.

mod others;
mod postfix;
mod sockets;

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Gid, User, getgrouplist};

use super::report::{Level, Report};
use crate::cli::mta::postfix::Postfix;
use crate::cli::mta::{Mta, MtaFlags, read_uncommented};
use crate::config::{Protocol, Settings, Socket};
use sockets::leads_to;

type Listener = (Protocol, Socket);

pub fn check(flags: &MtaFlags, listeners: &[Listener], settings: &Settings, report: &mut Report) {
    let Some((mta, Some(config))) = flags.find() else {
        let fix = "if it runs on this machine, name them with --mta and --mta-config";
        return report.add(
            Level::Note,
            "the mail server's settings were not found, so they are not checked",
            fix,
        );
    };
    let wants_headers = settings
        .lists
        .iter()
        .any(|list| !list.rules.headers.as_ref().unwrap_or(&settings.site.headers).is_empty());
    let mut checker = Checker { mta, listeners, wants_headers, report };
    let checked = match mta {
        Mta::Postfix => Postfix::read(&config).map(|postfix| checker.postfix(&postfix)),
        _ => read_uncommented(&config).map(|text| checker.text(&text, &config)),
    };
    if let Err(error) = checked {
        report.problem(
            format!("{mta}'s settings cannot be checked: {error:#}"),
            "run this as root, and check --mta-config",
        );
    }
}

struct Checker<'a> {
    mta: Mta,
    listeners: &'a [Listener],
    wants_headers: bool,
    report: &'a mut Report,
}

impl<'a> Checker<'a> {
    fn listener_at(&self, named: &Socket) -> Option<&'a Listener> {
        self.listeners.iter().find(|(_, ours)| leads_to(named, ours))
    }

    fn see_init(&self) -> String {
        format!("`bloomgate init --mta {}` prints what to add", self.mta.keyword())
    }

    fn envelope_only(&mut self, who: &str) {
        if self.wants_headers {
            let finding = format!(
                "{who} shows bloomgate the envelope only, so a listed address in From gets through"
            );
            self.report.problem(finding, self.see_init());
        }
    }

    /// Goes by the mode bits, since this command cannot become that user.
    fn access(&mut self, socket: &Socket, user: &str) {
        let (Socket::Unix(path), Ok(Some(user))) = (socket, User::from_name(user)) else { return };
        let name = CString::new(user.name.as_str()).unwrap_or_default();
        let groups = getgrouplist(&name, user.gid).unwrap_or_default();
        let is_barred = |file: &&Path| {
            let Ok(status) = file.metadata() else { return false };
            let shift = match status.uid() == user.uid.as_raw() {
                true => 6,
                false if groups.contains(&Gid::from_raw(status.gid())) => 3,
                false => 0,
            };
            let needed = if status.is_dir() { 0o1 } else { 0o2 };
            status.mode() >> shift & needed == 0
        };
        let name = &user.name;
        if !path.exists() {
            self.report.problem(
                format!("{} has been removed", path.display()),
                "run `systemctl restart bloomgate`",
            );
        } else if let Some(barrier) = path.ancestors().find(is_barred) {
            self.report.problem(
                format!("user {name} cannot open {socket}: the mode of {} forbids it", barrier.display()),
                format!("give {name} access, for instance by adding it to that file's group; or use an inet socket"),
            );
        }
    }
}
