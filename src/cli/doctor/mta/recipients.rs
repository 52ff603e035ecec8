//! Checks that the daemon reads recipients, and knows the site's own hosts, as Postfix does.

use std::collections::BTreeSet;
use std::path::Path;

use crate::catalog::Status;
use crate::cli::mta::postfix::Postfix;
use crate::cli::mta::survey::Survey;
use crate::config::Settings;
use crate::daemon::doctor::{Level, Report};

pub fn check(postfix: &Postfix, settings: &Settings, status: &Status, report: &mut Report) {
    let survey = Survey::of_postfix(postfix, settings.file.as_deref(), Some(&settings.state_dir));
    let (ours, theirs) = (
        &settings.site.recipients,
        survey.recipients.as_ref().unwrap_or(&settings.site.recipients),
    );
    // No verdict depends on the [recipients] settings until some entry names a recipient.
    let level = if status.names_recipients { Level::Problem } else { Level::Note };
    let set =
        |line: String| format!("set `{line}` under [recipients], then run `bloomgate reload`");

    let [own_delimiters, their_delimiters] =
        [ours, theirs].map(|it| BTreeSet::from_iter(it.delimiter.chars()));
    if own_delimiters != their_delimiters {
        // Only a note if Postfix has no delimiter and ours is the default, since little mail differs.
        let is_default = ours.delimiter == "+" && theirs.delimiter.is_empty();
        report.add(
            if is_default { Level::Note } else { level },
            format!(
                "Postfix's recipient_delimiter is {:?}, and the daemon's delimiter {:?}",
                theirs.delimiter, ours.delimiter
            ),
            set(format!("delimiter = {:?}", theirs.delimiter)),
        );
    }

    let is_same = |one: &Path, other: &Path| one.canonicalize().ok() == other.canonicalize().ok();
    let effects = [
        "mail to them misses their mailboxes' entries",
        "the entries of ann@ would hold for a mailbox ann-marie@ too",
    ];
    let have_commands = [&settings.aliases, &settings.mailboxes]
        .map(|tables| tables.iter().any(|table| table.source.command().is_some()));
    let kinds = survey.tables(Some(settings)).into_iter().zip(effects).zip(have_commands);
    for (((key, tables, loaded), effect), has_command) in kinds {
        let is_loaded = |table: &Path| loaded.iter().any(|own| is_same(own, table));
        for table in tables.usable.iter().filter(|table| !is_loaded(table)) {
            report.add(
                level,
                format!("the daemon lacks Postfix's {key} in {}, so {effect}", table.display()),
                set(format!("{key} = {:?}", tables.merged_with(&loaded))),
            );
        }
        // A table that Postfix does not name may be an export of one that the daemon cannot read.
        let has_export = loaded.iter().any(|own| !tables.usable.iter().any(|it| is_same(own, it)));
        for table in tables.unusable.iter().filter(|_| !has_command) {
            report.add(
                if has_export { Level::Note } else { level },
                format!("the daemon cannot use {table}"),
                format!(
                    "name a command that prints it, or a text copy, in `{key}` under [recipients]"
                ),
            );
        }
    }
    if !settings.aliases.is_empty() {
        let [own_domains, their_domains] =
            [ours, theirs].map(|it| BTreeSet::from_iter(&it.local_domains));
        if own_domains != their_domains {
            let finding =
                "local_domains is not Postfix's mydestination, where aliases without a domain hold";
            report.add(level, finding, set(format!("local_domains = {:?}", theirs.local_domains)));
        }
        if let Some(origin) = theirs.origin.as_ref().filter(|_| ours.origin != theirs.origin) {
            let finding = "origin is not Postfix's myorigin, where targets without a domain are";
            report.add(level, finding, set(format!("origin = {origin:?}")));
        }
    }

    if let Some(relays) = survey.relays_with(&settings.site.relays) {
        let relays: Vec<_> = relays.iter().map(ToString::to_string).collect();
        report.add(
            Level::Note,
            "some of Postfix's mynetworks are not among the `relays`, so they are judged as the clients of the mail that they pass on",
            format!("set `relays = {relays:?}` above the first [section], then run `bloomgate reload`"),
        );
    }
}
