//! Postfix, service by service.

use anyhow::Result;

use super::sockets::{regex, sockets_in};
use super::{Checker, Listener, fields_until};
use crate::cli::doctor::report::Level;
use crate::cli::mta::lines;
use crate::cli::mta::postfix::{Postfix, Service, words};
use crate::config::{Protocol, Socket};
use crate::entry::{Field, FieldSet, Stage};
use crate::protocol::socketmap;

const RESTRICTIONS: [&str; 7] =
    ["client", "helo", "sender", "relay", "recipient", "data", "end_of_data"];

impl<'a> Checker<'a> {
    pub fn postfix(&mut self, postfix: &Postfix) {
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
                let shown = self.shown_by_restrictions(postfix, service);
                self.check_shown(&who, shown, &self.see_init());
                continue;
            }
            if !setting("smtpd_proxy_filter").is_empty() {
                self.check_shown(
                    &format!("{who}, which has smtpd_proxy_filter,"),
                    fields_until(Stage::Envelope),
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
            let mut found = self.listeners_in(list, postfix, service).into_iter();
            found.find(|(protocol, _)| (*protocol == Protocol::Milter) == is_milter)
        };
        let milter = ours_in(postfix.get_for(service, "smtpd_milters"), true);
        milter
            .filter(|_| !has_no_milters(postfix, service))
            .or_else(|| ours_in(&restrictions(postfix, service), false))
    }

    fn listeners_in(&self, text: &str, postfix: &Postfix, service: &Service) -> Vec<&'a Listener> {
        let resolved = sockets_in(text).into_iter().map(|socket| match socket {
            Socket::Unix(path) => Socket::Unix(postfix.resolve(service, &path)),
            inet => inet,
        });
        resolved.filter_map(|socket| self.listener_at(&socket)).collect()
    }

    /// A policy service is told the envelope, and a table one value.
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
}

/// All that a service applies, and all restriction classes.
fn restrictions(postfix: &Postfix, service: &Service) -> String {
    let lists =
        RESTRICTIONS.map(|stage| postfix.get_for(service, &format!("smtpd_{stage}_restrictions")));
    let classes = words(postfix.get("smtpd_restriction_classes")).map(|class| postfix.get(class));
    lists.into_iter().chain(classes).collect::<Vec<_>>().join(", ")
}

fn has_no_milters(postfix: &Postfix, service: &Service) -> bool {
    words(postfix.get_for(service, "receive_override_options")).any(|word| word == "no_milters")
}
