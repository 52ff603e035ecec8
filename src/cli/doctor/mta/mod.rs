//! Checks that the mail server is set up to ask the daemon, and can reach it.

mod others;
mod postfix;
mod recipients;
mod sockets;

use nix::unistd::User;

use crate::catalog::Status;
use crate::cli::mta::config_file::read_with_includes;
use crate::cli::mta::permissions::{Access, denied_at};
use crate::cli::mta::postfix::Postfix;
use crate::cli::mta::{Mta, MtaFlags};
use crate::config::{Protocol, Settings, Socket};
use crate::daemon::doctor::{Level, Report};
use crate::entry::{Field, FieldSet, Stage};
use sockets::leads_to;

type Listener = (Protocol, Socket);

pub fn check(
    flags: &MtaFlags,
    listeners: &[Listener],
    settings: &Settings,
    status: &Status,
    report: &mut Report,
) {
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
    let mut checker = Checker { mta, listeners, status, wants_headers, report };
    let checked = match mta {
        Mta::Postfix => Postfix::read(&config).map(|postfix| {
            checker.postfix(&postfix);
            recipients::check(&postfix, settings, status, checker.report);
        }),
        _ => read_with_includes(mta, &config).map(|text| checker.text(&text, &config)),
    };
    if let Err(error) = checked {
        report.problem(
            format!("{mta}'s settings cannot be checked: {error:#}"),
            "run this as root, and check --mta-config",
        );
    }
}

/// The fields that are known by this stage of SMTP.
fn fields_until(stage: Stage) -> FieldSet {
    Field::ALL.into_iter().filter(|field| field.stage() <= stage).collect()
}

/// Compares a mail server's settings with the daemon's listeners and lists.
struct Checker<'a> {
    mta: Mta,
    listeners: &'a [Listener],
    status: &'a Status,
    /// Whether some list is checked against sender headers such as `From`.
    wants_headers: bool,
    report: &'a mut Report,
}

impl<'a> Checker<'a> {
    /// The daemon's listener that a socket in the mail server's settings leads to.
    fn listener_at(&self, named: &Socket) -> Option<&'a Listener> {
        self.listeners.iter().find(|(_, ours)| leads_to(named, ours))
    }

    /// The fix that refers the user to `bloomgate init`.
    fn see_init(&self) -> String {
        format!("`bloomgate init --mta {}` prints what to add", self.mta.keyword())
    }

    /// Reports the entries that cannot match, since the mail server passes on only the fields in
    /// `shown`. `who` names the server or service.
    fn check_shown(&mut self, who: &str, shown: FieldSet, fix: &str) {
        if self.wants_headers && !shown.contains(Field::Header) {
            let finding = format!(
                "{who} shows bloomgate the envelope only, so a listed address in From gets through"
            );
            self.report.problem(finding, fix);
        }
        let lists = self.status.lists.iter().filter(|list| !list.holds_aliases && !list.dns_only);
        let lists = lists.map(|list| (format!("list {}", list.name), list.fields));
        let live = self.status.live.iter().map(|live| ("the live list".into(), live.fields));
        for (list, fields) in lists.chain(live) {
            let unseen = fields.without(shown);
            if !unseen.is_empty() {
                let finding =
                    format!("{list} has entries that never match, since {who} shows no {unseen}");
                self.report.problem(finding, fix);
            }
        }
    }

    /// Checks that a user of the mail server can open a Unix socket.
    fn check_access(&mut self, socket: &Socket, user: &str) {
        let (Socket::Unix(path), Ok(Some(user))) = (socket, User::from_name(user)) else { return };
        let name = &user.name;
        if !path.exists() {
            self.report.problem(
                format!("{} has been removed", path.display()),
                "run `systemctl restart bloomgate`",
            );
        } else if let Some(obstacle) = denied_at(&user, path, Access::Write) {
            self.report.problem(
                format!("user {name} cannot open {socket}: the mode of {} forbids it", obstacle.display()),
                format!("give {name} access, for instance by adding it to that file's group; or use an inet socket"),
            );
        }
    }
}
