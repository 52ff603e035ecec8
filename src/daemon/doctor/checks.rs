//! Whether the daemon serves what the files say, and acts on it.

use std::time::Duration;

use super::{Level, Report};
use crate::action::Action;
use crate::catalog::{ListState, ListStatus, Status};
use crate::config::Settings;
use crate::engine::{ListKind, ListRules};
use crate::entry::Field;
use crate::live::LiveStatus;

/// The shortest prefix of a site's own network. Exempting a wider one would switch bloomgate off.
pub const SHORTEST_OWN_PREFIX: u8 = 7;

/// Checks that the daemon runs the installed version with the present settings.
pub fn check_daemon(status: &Status, report: &mut Report) {
    let version = env!("CARGO_PKG_VERSION");
    match status.version == version {
        true => report.ok("the daemon is running"),
        false => report.problem(
            format!("the daemon runs version {}, but {version} is installed", status.version),
            "run `systemctl restart bloomgate`",
        ),
    }
    if let Some(error) = status.last_reload.as_ref().and_then(|reload| reload.error.as_ref()) {
        report.problem(
            format!("the last reload failed, so older settings and lists serve: {error}"),
            "correct that, then run `bloomgate reload`",
        );
    } else if status.has_newer_settings() {
        report.problem(
            "the settings have changed since the daemon read them",
            "run `bloomgate reload`",
        );
    }
    if status.dry_run {
        report.problem(
            "dry_run is set, so every hit is only logged",
            "remove `dry_run = true` from the settings, then run `bloomgate reload`",
        );
    }
}

fn check_live(status @ LiveStatus { repair, fleet, .. }: &LiveStatus, report: &mut Report) {
    if let Some(trouble) = status.trouble() {
        report.problem(trouble, "the daemon takes the entries up by itself once it can get them");
    }
    match repair {
        Some(repair) if repair.is_complete => report.note(format!("at {} {repair}", repair.at)),
        Some(repair) => report.problem(
            format!("at {} {repair}", repair.at),
            "check the disk, repeat the changes that the log shows since then, and restart the daemon",
        ),
        None => {}
    }
    if let Some(error) = status.write_error() {
        report.problem(
            format!("the last change to the live entries failed: {error}"),
            "remove the cause, then repeat the change",
        );
    }
    match fleet {
        Some(fleet) if fleet.is_in_step() && fleet.may_evict => {
            report.problem(fleet.to_string(), "set its maxmemory-policy to noeviction")
        }
        Some(fleet) if fleet.is_in_step() => report.ok(fleet.to_string()),
        Some(fleet) => report.problem(
            format!("other nodes' live entries may be missing here; {fleet}"),
            "check the server, and the keys under [live]; the node then catches up by itself",
        ),
        None => {}
    }
}

/// Checks each list, the store of live entries, and the exemptions from them all.
pub fn check_lists(status: &Status, settings: &Settings, report: &mut Report) {
    for list in &status.lists {
        let rules = settings.lists.iter().map(|it| &it.rules).find(|it| it.name == list.name);
        report.about_list(&list.name, |report| {
            check_state(list, report);
            list.command_message().into_iter().for_each(|message| report.note(message));
            check_action(list, report);
            check_skipped(list, report);
            rules.into_iter().for_each(|rules| check_scope(list, rules, settings, report));
        });
    }
    status.live.iter().for_each(|live| check_live(live, report));
    check_exemptions(settings, report);
}

fn check_skipped(list: &ListStatus, report: &mut Report) {
    let Some(first) = list.skipped.messages().next() else { return };
    let finding =
        format!("{} has skipped lines ({}), such as {first}", list.name, list.skipped.count());
    let fix = match list.holds_aliases {
        true => "correct them; the daemon's log has more of them",
        false => "correct them; `bloomgate lint` shows each of them",
    };
    match list.feed {
        Some(_) => report.note(format!("feed {finding}")),
        None => report.problem(format!("list {finding}"), fix),
    }
}

/// Checks which headers and recipients a block list applies to.
fn check_scope(list: &ListStatus, rules: &ListRules, settings: &Settings, report: &mut Report) {
    if rules.kind != ListKind::Block || rules.is_dns_only {
        return;
    }
    let (name, headers) = (&list.name, rules.headers.as_ref().unwrap_or(&settings.site.headers));
    let has_senders = list.fields.is_empty() || list.fields.contains(Field::Sender);
    if has_senders && !headers.iter().any(|header| header.eq_ignore_ascii_case("From")) {
        report.problem(
            format!("list {name} is not checked against From, the address that mail readers show"),
            "add \"From\" to `headers`, or remove that key",
        );
    }
    if !rules.recipients.is_empty() {
        report.note(format!("list {name} applies only to its `recipients`"));
    }
}

fn check_state(list: &ListStatus, report: &mut Report) {
    let (name, feed) = (&list.name, list.feed.as_ref());
    let error = list.cause();
    let cause = error.map_or(String::new(), |error| format!(": {error}"));
    let retry = match (feed, &list.command) {
        (Some(_), _) => "check the feed's address in `source`, and its server; the daemon keeps trying, and `bloomgate reload` tries at once".into(),
        (_, Some(_)) => "make its `command` work, then run `bloomgate reload`".into(),
        _ => format!("restore or correct {}, then run `bloomgate reload`", list.source),
    };
    match list.state {
        ListState::Outdated => report.problem(
            format!("the running list {name} is older than {}", list.source),
            "run `bloomgate reload`",
        ),
        ListState::HeldBack => report.problem(
            format!("list {name} is held back{cause}"),
            "otherwise restore its source, and it loads by itself",
        ),
        ListState::LastGood => {
            report.problem(format!("list {name} serves as it last was{cause}"), retry)
        }
        ListState::Damaged => report.problem(
            format!("the index of list {name} is damaged"),
            "the daemon builds it again by itself; if this stays, check the disk",
        ),
        ListState::NeverLoaded => {
            let kind = if feed.is_some() { "feed" } else { "list" };
            report.problem(format!("{kind} {name} has never loaded{cause}"), retry)
        }
        ListState::Current if list.is_stale() => {
            let age = feed.and_then(|feed| feed.fresh_at?.elapsed().ok()).unwrap_or_default();
            let age = humantime::format_duration(Duration::from_secs(age.as_secs()));
            report.problem(format!("feed {name} is stale, {age} old{cause}"), retry);
        }
        ListState::Current if error.is_some() => {
            report.add(Level::Note, format!("the last fetch of feed {name} failed{cause}"), retry);
        }
        ListState::Current => {
            report.ok(format!("list {name} is up to date (entries: {})", list.entries))
        }
    }
}

fn check_action(list: &ListStatus, report: &mut Report) {
    let (level, effect) = match (list.action, list.kind) {
        (Action::Log, _) => (Level::Problem, "only logs, and changes no verdict"),
        (Action::Tag, ListKind::Block) => {
            (Level::Note, "only adds a header, and the mail is delivered")
        }
        _ => return,
    };
    let fix = "set action = \"reject\" in its [[list]], then run `bloomgate reload`";
    report.add(level, format!("list {} {effect}", list.name), fix);
}

fn check_exemptions(settings: &Settings, report: &mut Report) {
    let exempt = &settings.site.exempt;
    for network in exempt.networks.iter().filter(|it| it.prefix_len() < SHORTEST_OWN_PREFIX) {
        report.problem(
            format!("all mail from {network} is exempt, which is much of the Internet"),
            "take it out of `networks` under [exempt]",
        );
    }
    if let Some(spared) = exempt.describe() {
        let fix = "send tests from another network, to an ordinary mailbox; or change [exempt]";
        report.add(Level::Note, format!("exempt from every list: {spared}"), fix);
    }
}
