//! Checks that each of Postfix's smtpd services asks the daemon.

use anyhow::Result;

use super::sockets::sockets_in;
use super::{Checker, Listener, fields_until};
use crate::cli::mta::lines;
use crate::cli::mta::postfix::{Postfix, Service, words};
use crate::config::{Protocol, Socket};
use crate::daemon::doctor::Level;
use crate::entry::{Field, FieldSet, Stage};
use crate::protocol::socketmap;
use crate::text::regex;

/// The stages that have a parameter `smtpd_STAGE_restrictions`.
const RESTRICTIONS: [&str; 7] =
    ["client", "helo", "sender", "relay", "recipient", "data", "end_of_data"];

/// How a service asks the daemon. Services with equal hooks are reported together.
#[derive(PartialEq)]
enum Hook<'a> {
    Missing { cause: String, fix: String },
    Milter { socket: &'a Socket, has_proxy_filter: bool },
    Restriction { socket: &'a Socket, shown: FieldSet },
}

impl<'a> Checker<'a> {
    pub fn postfix(&mut self, postfix: &Postfix) {
        if postfix.services.is_empty() {
            self.report.problem("Postfix runs no smtpd service", "enable `smtp` in master.cf");
        }
        let mut groups: Vec<(Hook, Vec<&Service>)> = Vec::new();
        for service in &postfix.services {
            let hook = self.hook_of(postfix, service);
            match groups.iter_mut().find(|(other, _)| *other == hook) {
                Some((_, services)) => services.push(service),
                None => groups.push((hook, vec![service])),
            }
        }
        let is_never_asked = groups.iter().all(|(hook, _)| matches!(hook, Hook::Missing { .. }));
        for (hook, services) in groups {
            let names: Vec<_> = services.iter().map(|service| &*service.name).collect();
            let who = match &names[..] {
                [name] => format!("Postfix's service {name}"),
                _ => format!("each of Postfix's services {}", names.join(", ")),
            };
            match hook {
                Hook::Missing { cause, fix } => {
                    let matters = is_never_asked || services.iter().any(|it| it.is_port_25());
                    let level = if matters { Level::Problem } else { Level::Note };
                    let finding = match &names[..] {
                        [_] => format!("{who} does not ask this daemon: {cause}"),
                        _ => format!(
                            "Postfix's services {} do not ask this daemon: {cause}",
                            names.join(", ")
                        ),
                    };
                    self.report.add(level, finding, fix);
                }
                Hook::Restriction { socket, shown } => {
                    self.check_socket(postfix, &who, socket);
                    self.check_shown(&who, shown, &self.see_init());
                }
                Hook::Milter { socket, has_proxy_filter } => {
                    self.check_socket(postfix, &who, socket);
                    if has_proxy_filter {
                        self.check_shown(
                            &format!("{who}, which has smtpd_proxy_filter,"),
                            fields_until(Stage::Envelope),
                            "also set smtpd_milters for the smtpd service behind the proxy",
                        );
                    }
                    services.iter().for_each(|service| self.note_milter_gaps(postfix, service));
                }
            }
        }
    }

    fn check_socket(&mut self, postfix: &Postfix, who: &str, socket: &Socket) {
        self.report.ok(format!("{who} asks the daemon at {socket}"));
        self.check_access(socket, postfix.get("mail_owner"));
    }

    /// Notes the settings by which some mail can get past the milter.
    fn note_milter_gaps(&mut self, postfix: &Postfix, service: &Service) {
        let setting = |parameter| postfix.get_for(service, parameter);
        if !setting("smtpd_milter_maps").is_empty() {
            self.report.note("smtpd_milter_maps gives some clients other milters, or none");
        }
        if setting("milter_default_action") == "accept"
            || setting("smtpd_milters").contains("default_action=accept")
        {
            self.report.note(
                "the default action is accept, so mail passes unchecked while the daemon is down",
            );
        }
    }

    fn hook_of(&self, postfix: &Postfix, service: &Service) -> Hook<'a> {
        match self.listener_of(postfix, service) {
            None => {
                let (cause, fix) = self.missing_hook(postfix, service);
                Hook::Missing { cause, fix }
            }
            Some((Protocol::Milter, socket)) => {
                let has_proxy_filter = !postfix.get_for(service, "smtpd_proxy_filter").is_empty();
                Hook::Milter { socket, has_proxy_filter }
            }
            Some((_, socket)) => {
                Hook::Restriction { socket, shown: self.shown_by_restrictions(postfix, service) }
            }
        }
    }

    /// The listener that a service asks. If it asks several, the milter is preferred.
    fn listener_of(&self, postfix: &Postfix, service: &Service) -> Option<&'a Listener> {
        let ours_in = |list: &str, is_milter: bool| {
            let mut found = self.listeners_in(list, postfix, service).into_iter();
            found.find(|(protocol, _)| (*protocol == Protocol::Milter) == is_milter)
        };
        let milter = ours_in(postfix.get_for(service, "smtpd_milters"), true);
        milter
            .filter(|_| !has_no_milters(postfix, service))
            .or_else(|| ours_in(&restrictions(postfix, service), false))
    }

    /// The daemon's listeners that a parameter's value names, as this service resolves paths.
    fn listeners_in(&self, text: &str, postfix: &Postfix, service: &Service) -> Vec<&'a Listener> {
        let resolved = sockets_in(text).into_iter().map(|socket| match socket {
            Socket::Unix(path) => Socket::Unix(postfix.resolve(service, &path)),
            inet => inet,
        });
        resolved.filter_map(|socket| self.listener_at(&socket)).collect()
    }

    /// The fields that a service's restrictions pass to the daemon. A policy service gets the
    /// envelope, and a table gets one value.
    fn shown_by_restrictions(&self, postfix: &Postfix, service: &Service) -> FieldSet {
        let mut shown = FieldSet::NONE;
        for word in regex(r"[\s,{}]+").split(&restrictions(postfix, service)) {
            for (protocol, _) in self.listeners_in(word, postfix, service) {
                let map_name = word.rsplit(':').next().unwrap_or_default();
                match protocol {
                    Protocol::Policy => shown.extend(fields_until(Stage::Envelope).iter()),
                    Protocol::Socketmap => shown.insert(socketmap::field_of(map_name.as_bytes())),
                    _ => shown.insert(Field::Sender),
                }
            }
        }
        shown
    }

    /// Why a service does not ask the daemon, and the fix.
    fn missing_hook(&self, postfix: &Postfix, service: &Service) -> (String, String) {
        if has_no_milters(postfix, service) {
            let cause = "receive_override_options holds no_milters".into();
            return (cause, "remove that word, then run `postfix reload`".into());
        }
        let present = postfix.get_for(service, "smtpd_milters");
        let names_socket_outside_chroot = sockets_in(present)
            .iter()
            .any(|it| matches!(it, Socket::Unix(_)) && self.listener_at(it).is_some());
        let cause = match present {
            "" => "smtpd_milters is empty".into(),
            _ if names_socket_outside_chroot && service.is_chrooted => {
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
        let others = if names_socket_outside_chroot { "" } else { present };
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
                    "set `-o {{ smtpd_milters = {milters} }}` for each such service in master.cf, then run `postfix reload`"
                )
            }
        };
        (cause, fix)
    }
}

/// The text of all restrictions that a service applies, and of all restriction classes.
fn restrictions(postfix: &Postfix, service: &Service) -> String {
    let lists =
        RESTRICTIONS.map(|stage| postfix.get_for(service, &format!("smtpd_{stage}_restrictions")));
    let classes = words(postfix.get("smtpd_restriction_classes")).map(|class| postfix.get(class));
    lists.into_iter().chain(classes).collect::<Vec<_>>().join(", ")
}

fn has_no_milters(postfix: &Postfix, service: &Service) -> bool {
    words(postfix.get_for(service, "receive_override_options")).any(|word| word == "no_milters")
}
