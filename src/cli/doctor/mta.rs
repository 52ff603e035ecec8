//! Whether the mail server asks the daemon, and can.

use std::ffi::CString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use nix::unistd::{Gid, User, getgrouplist};
use regex::Regex;

use super::report::{Level, Report};
use crate::cli::init::lines;
use crate::cli::init::mta::{Mta, MtaFlags, read_uncommented};
use crate::cli::init::postfix::{Postfix, Service, words};
use crate::config::{Protocol, Settings, Socket};

const RESTRICTIONS: [&str; 7] =
    ["client", "helo", "sender", "relay", "recipient", "data", "end_of_data"];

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

    fn text(&mut self, text: &str, config: &Path) {
        let mta = self.mta;
        let found: Vec<_> = sockets_in(text).iter().filter_map(|it| self.listener_at(it)).collect();
        let is_asked = |protocol| found.iter().any(|(ours, _)| *ours == protocol);
        let is_fitting = |(protocol, _): &&&Listener| {
            *protocol == mta.protocol() || (mta, *protocol) == (Mta::Sendmail, Protocol::Socketmap)
        };
        let Some((_, socket)) = found.iter().find(is_fitting) else {
            let finding =
                format!("{} names no {} socket of this daemon", config.display(), mta.protocol());
            return self.report.problem(finding, self.see_init());
        };
        let has_line = |pattern: &str| regex(pattern).is_match(text);
        let unused = match mta {
            Mta::Opensmtpd if !has_line(r"(?m)^listen\s.*\sfilter\s") => {
                Some("no `listen` line names a filter")
            }
            Mta::Exim
                if text.contains("ask_bloomgate:") && !has_line(r"acl\s*=\s*ask_bloomgate") =>
            {
                Some("no ACL calls ask_bloomgate")
            }
            Mta::Sendmail
                if is_asked(Protocol::Milter)
                    && !has_line(r"(?m)^O InputMailFilters=\S|^INPUT_MAIL_FILTER") =>
            {
                Some("InputMailFilters is not set")
            }
            _ => None,
        };
        match unused {
            Some(cause) => {
                self.report.problem(format!("{mta} knows {socket}, but {cause}"), self.see_init())
            }
            None => self.report.ok(format!("{mta} asks the daemon at {socket}")),
        }
        let users: &[&str] = match mta {
            Mta::Exim => &["Debian-exim", "exim"],
            Mta::Opensmtpd => &["opensmtpd", "_smtpd", "smtpd"],
            Mta::Sendmail | Mta::Postfix => &[],
        };
        users.iter().for_each(|user| self.access(socket, user));
        let sees_headers = match mta {
            Mta::Exim => text.contains("END-OF-MESSAGE"),
            Mta::Sendmail => is_asked(Protocol::Milter),
            Mta::Opensmtpd | Mta::Postfix => true,
        };
        if !sees_headers {
            self.envelope_only(&mta.to_string());
        }
    }

    fn postfix(&mut self, postfix: &Postfix) {
        let hooks: Vec<_> = postfix.services.iter().map(|it| self.hook_of(postfix, it)).collect();
        if postfix.services.is_empty() {
            self.report.problem("Postfix runs no smtpd service", "enable `smtp` in master.cf");
        }
        for (service, hook) in postfix.services.iter().zip(&hooks) {
            let who = format!("Postfix's service {}", service.name);
            let Some((protocol, socket)) = hook else {
                let matters = service.is_port_25() || hooks.iter().all(Option::is_none);
                let (cause, fix) = self.missing_hook(postfix, service);
                let level = if matters { Level::Problem } else { Level::Note };
                self.report.add(level, format!("{who} does not ask this daemon: {cause}"), fix);
                continue;
            };
            self.report.ok(format!("{who} asks the daemon at {socket}"));
            self.access(socket, postfix.get("mail_owner"));
            let setting = |parameter| postfix.get_for(service, parameter);
            if *protocol != Protocol::Milter {
                self.envelope_only(&who);
                continue;
            }
            if self.wants_headers && !setting("smtpd_proxy_filter").is_empty() {
                self.report.problem(
                    format!("{who} has smtpd_proxy_filter, with which milters see no headers, so a listed address in From gets through"),
                    "also set smtpd_milters for the smtpd service behind the proxy",
                );
            }
            if !setting("smtpd_milter_maps").is_empty() {
                self.report.note("smtpd_milter_maps gives some clients other milters, or none");
            }
            if setting("milter_default_action") == "accept"
                || setting("smtpd_milters").contains("default_action=accept")
            {
                self.report.note("the default action is accept, so mail passes unchecked while the daemon is down");
            }
        }
    }

    /// The listener that a service asks; the milter, if it asks several.
    fn hook_of(&self, postfix: &Postfix, service: &Service) -> Option<&'a Listener> {
        let ours_in = |list: &str, is_milter: bool| {
            let resolved = sockets_in(list).into_iter().map(|socket| match socket {
                Socket::Unix(path) => Socket::Unix(postfix.resolve(service, &path)),
                inet => inet,
            });
            let mut found = resolved.filter_map(|socket| self.listener_at(&socket));
            found.find(|(protocol, _)| (*protocol == Protocol::Milter) == is_milter)
        };
        let milter = ours_in(postfix.get_for(service, "smtpd_milters"), true);
        milter.filter(|_| !has_no_milters(postfix, service)).or_else(|| {
            let lists = RESTRICTIONS
                .map(|stage| postfix.get_for(service, &format!("smtpd_{stage}_restrictions")));
            let classes =
                words(postfix.get("smtpd_restriction_classes")).map(|class| postfix.get(class));
            lists.into_iter().chain(classes).find_map(|list| ours_in(list, false))
        })
    }

    fn missing_hook(&self, postfix: &Postfix, service: &Service) -> (String, String) {
        if has_no_milters(postfix, service) {
            let cause = "receive_override_options holds no_milters".into();
            return (cause, "remove that word, then run `postfix reload`".into());
        }
        let present = postfix.get_for(service, "smtpd_milters");
        let is_chroot_trap = sockets_in(present)
            .iter()
            .any(|it| matches!(it, Socket::Unix(_)) && self.listener_at(it).is_some());
        let cause = match present {
            "" => "smtpd_milters is empty".into(),
            _ if is_chroot_trap && service.is_chrooted => {
                format!(
                    "it runs in a chroot, so it looks for {present} under {}",
                    postfix.queue().display()
                )
            }
            _ => format!("smtpd_milters is {present}"),
        };
        let milter = self
            .listeners
            .iter()
            .find(|(protocol, socket)| *protocol == Protocol::Milter && !socket.is_tls());
        let others = if is_chroot_trap { "" } else { present };
        let milters: Option<Result<_>> =
            milter.map(|(_, socket)| Ok(lines::milters(others, &postfix.spell(socket)?)));
        let fix = match (milters, postfix.overridden(service, "smtpd_milters")) {
            (None, _) => self.see_init(),
            (Some(Err(error)), _) => error.to_string(),
            (Some(Ok(milters)), None) => {
                format!("set `smtpd_milters = {milters}` in main.cf, then run `postfix reload`")
            }
            (Some(Ok(milters)), Some(_)) => {
                format!(
                    "set `-o {{ smtpd_milters = {milters} }}` for it in master.cf, then run `postfix reload`"
                )
            }
        };
        (cause, fix)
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

fn has_no_milters(postfix: &Postfix, service: &Service) -> bool {
    words(postfix.get_for(service, "receive_override_options")).any(|word| word == "no_milters")
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// In the spellings of all four mail servers.
fn sockets_in(text: &str) -> Vec<Socket> {
    let spellings = regex(
        r#"(?x) (?:inet6?|tcp): ( [0-9]+@[^\s,]+ | (?:\[[^\]]*\]|[^\s:,]+):[0-9]+ )
              | (?:unix:|local:|readsocket\{) ( [^\s,:"'{}]+ ) (?:[\s,"'}]|:\w+(?:[\s,]|$)|$)"#,
    );
    let socket = |found: regex::Captures| match found.get(1) {
        Some(place) => format!("inet:{}", place.as_str()).parse().ok(),
        None => Some(Socket::Unix(found[2].into())),
    };
    spellings.captures_iter(text).filter_map(socket).collect()
}

/// Whether a client that connects to `named` arrives at `ours`.
fn leads_to(named: &Socket, ours: &Socket) -> bool {
    match (named, ours) {
        (Socket::Unix(named), Socket::Unix(ours)) => {
            named == ours
                || named.canonicalize().is_ok_and(|it| Some(it) == ours.canonicalize().ok())
        }
        (
            Socket::Inet { host, port, .. },
            Socket::Inet { host: bound, port: our_port, is_tls: false },
        ) if port == our_port => {
            let Ok(bound) = bound.parse::<IpAddr>() else { return host == bound };
            // Only an address of this machine can be bound.
            let is_local = |ip| UdpSocket::bind(SocketAddr::new(ip, 0)).is_ok();
            let mut addresses = (host.as_str(), 0).to_socket_addrs().into_iter().flatten();
            addresses.any(|it| it.ip() == bound || bound.is_unspecified() && is_local(it.ip()))
        }
        _ => false,
    }
}
