//! Finding the site's own domains, networks and aliases in its mail server's settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::IpNet;

use super::Mta;
use super::config_file::{read_uncommented, read_with_includes};
use super::permissions::unreadable_by_daemon;
use super::postfix::{Postfix, words};
use crate::address::{Key, Protected};
use crate::config::{ListSettings, Settings, text_of_table};
use crate::daemon::doctor::SHORTEST_OWN_PREFIX;
use crate::engine::RecipientRules;
use crate::entry::{Conditions, Network};
use crate::text::regex;

const DOMAIN_PARAMETERS: [&str; 5] = [
    "mydomain",
    "mydestination",
    "relay_domains",
    "virtual_alias_domains",
    "virtual_mailbox_domains",
];
/// A table that the default `alias_maps` names, even on machines without NIS.
const STOCK_NIS_ALIASES: &str = "nis:mail.aliases";

/// What bloomgate's settings can take from a mail server's.
#[derive(Default)]
pub struct Survey {
    pub domains: BTreeSet<String>,
    pub networks: Vec<IpNet>,
    /// `None` for other servers than Postfix.
    pub recipients: Option<RecipientRules>,
    pub aliases: Tables,
    pub mailboxes: Tables,
    /// The domains, networks and tables that could not be taken, for the administrator to add.
    pub left_out: BTreeSet<String>,
}

/// The mail server's tables for one key of `[recipients]`.
#[derive(Default)]
pub struct Tables {
    /// The text files that the daemon can read, in the order in which the mail server asks them.
    pub usable: Vec<PathBuf>,
    /// The tables that the daemon cannot read, each with the reason.
    pub unusable: Vec<String>,
}

impl Tables {
    /// Adds each table that a parameter names, as usable or unusable.
    fn add(
        &mut self,
        postfix: &Postfix,
        parameter: &str,
        config: Option<&Path>,
        state_dir: Option<&Path>,
    ) {
        for table in words(postfix.get(parameter)).filter(|table| *table != STOCK_NIS_ALIASES) {
            let path = text_of_table(table).map(PathBuf::from).filter(|it| it.is_absolute());
            let obstacle = match &path {
                Some(path) => unreadable_by_daemon(path, config, state_dir),
                None => Some("it reads text tables only, not SQL, LDAP or patterns".into()),
            };
            match obstacle {
                Some(why) => self.unusable.push(format!("{table} in {parameter}: {why}")),
                None => self.usable.extend(path),
            }
        }
    }

    /// The usable tables, followed by those of `present` that are not among them.
    pub fn merged_with(&self, present: &[&Path]) -> Vec<PathBuf> {
        let others = present.iter().filter(|own| !self.usable.iter().any(|it| it == *own));
        self.usable.iter().cloned().chain(others.map(PathBuf::from)).collect()
    }
}

impl Survey {
    /// The alias and mailbox tables, each with its key in `[recipients]` and the files that the
    /// settings name there.
    pub fn tables<'a>(
        &'a self,
        settings: Option<&'a Settings>,
    ) -> [(&'static str, &'a Tables, Vec<&'a Path>); 2] {
        let paths = |tables: Option<&'a Vec<ListSettings>>| {
            tables.into_iter().flatten().filter_map(|table| table.source.path()).collect()
        };
        [
            ("aliases", &self.aliases, paths(settings.map(|it| &it.aliases))),
            ("mailboxes", &self.mailboxes, paths(settings.map(|it| &it.mailboxes))),
        ]
    }

    /// Surveys Postfix, for a daemon with this settings file and state directory.
    pub fn of_postfix(postfix: &Postfix, config: Option<&Path>, state_dir: Option<&Path>) -> Self {
        let mut survey = Self::default();
        for parameter in DOMAIN_PARAMETERS {
            for item in survey.items(postfix, parameter) {
                survey.add_domain(&item);
            }
        }
        let mut excluded = Vec::new();
        for item in survey.items(postfix, "mynetworks") {
            let network = Conditions::parse_client(&item.replace(['!', '[', ']'], "")).ok();
            let is_usable = |network: &IpNet| {
                network.prefix_len() >= SHORTEST_OWN_PREFIX
                    && !excluded.iter().any(|exception: &IpNet| {
                        network.contains(exception) || exception.contains(network)
                    })
            };
            match network {
                Some(network) if item.starts_with('!') => excluded.push(network),
                Some(network) if survey.networks.contains(&network) => {}
                Some(network) if is_usable(&network) => survey.networks.push(network),
                _ => _ = survey.left_out.insert(format!("{item} in mynetworks")),
            }
        }
        let rules = survey.recipient_rules(postfix);
        let local = (!rules.local_domains.is_empty()).then_some("alias_maps");
        for parameter in ["virtual_alias_maps"].into_iter().chain(local) {
            survey.aliases.add(postfix, parameter, config, state_dir);
        }
        // Mailbox names are needed only with a delimiter other than `+`, which may be part of a
        // name. local(8) always splits at it.
        if rules.delimiter.contains(|sign| sign != '+') {
            survey.mailboxes.add(postfix, "virtual_mailbox_maps", config, state_dir);
        }
        Self { recipients: Some(rules), ..survey }
    }

    fn recipient_rules(&mut self, postfix: &Postfix) -> RecipientRules {
        let mut domains = |parameter| -> Vec<String> {
            let items = self.items(postfix, parameter);
            let mut seen = BTreeSet::new();
            let names = items.iter().filter_map(|item| Some(Key::domain(item).ok()?.to_string()));
            names.filter(|name| seen.insert(name.clone())).collect()
        };
        let signs = postfix.get("recipient_delimiter").chars();
        RecipientRules {
            delimiter: signs.filter(|&sign| RecipientRules::can_delimit(sign)).collect(),
            local_domains: domains("mydestination"),
            // On Debian, `myorigin` names a file.
            origin: domains("myorigin").into_iter().next(),
        }
    }

    /// Returns `present`, followed by the surveyed networks that it does not cover. `None` if it
    /// covers them all.
    pub fn relays_with(&self, present: &[Network]) -> Option<Vec<Network>> {
        let is_covered = |new: &Network| {
            present.iter().any(|old| old.contains(new.first()) && old.contains(new.last()))
        };
        let new = self.networks.iter().map(|&it| Network::from(it)).filter(|it| !is_covered(it));
        let all: Vec<_> = present.iter().copied().chain(new).collect();
        (all.len() > present.len()).then_some(all)
    }

    /// Surveys another mail server. Only domains are taken, since its networks are not as plain to
    /// read.
    pub fn of_text(mta: Mta, config: &Path) -> Result<Self> {
        let text = read_with_includes(mta, config)?;
        let lists = match mta {
            Mta::Exim => {
                r"(?m)^(?:domainlist\s+(?:local|relay_to)_domains|MAIN_(?:LOCAL|RELAY_TO)_DOMAINS)\s*=(.*)"
            }
            Mta::Opensmtpd => r"(?m)^match\b.*\bfor\s+domain\s+(\{[^}]*\}|\S+)",
            Mta::Sendmail | Mta::Postfix => r"(?m)^[CF]w(.*)",
        };
        let mut survey = Self::default();
        for list in regex(lists).captures_iter(&text) {
            for word in list[1].split([' ', '\t', ':', ';', ',', '"', '{', '}']) {
                match word.starts_with('/') {
                    true => survey.keys_in(word).iter().for_each(|key| survey.add_domain(key)),
                    false => survey.add_domain(word),
                }
            }
        }
        Ok(survey)
    }

    /// The items of a list parameter, with the contents of files and the keys of text tables in
    /// place of their names. An exception begins with `!`.
    fn items(&mut self, postfix: &Postfix, parameter: &str) -> Vec<String> {
        self.items_in(postfix.get(parameter), parameter, &mut BTreeSet::new())
    }

    /// Each line of a file is a list again. A file is read once, so files that name each other do
    /// no harm.
    fn items_in(
        &mut self,
        list: &str,
        parameter: &str,
        read: &mut BTreeSet<String>,
    ) -> Vec<String> {
        let mut items = Vec::new();
        for word in words(list).take_while(|word| !word.starts_with('#')) {
            let name = word.trim_start_matches('!');
            let is_exception = (word.len() - name.len()) % 2 == 1;
            let found = match text_of_table(name).filter(|path| path.starts_with('/')) {
                Some(_) if !read.insert(name.into()) => continue,
                Some(path) if path == name => {
                    let text = self.text_of(path);
                    text.lines().flat_map(|line| self.items_in(line, parameter, read)).collect()
                }
                Some(path) => self.keys_in(path),
                None if name.contains(':') && !name.contains('[') => {
                    let word = word.trim_start_matches("proxy:");
                    self.left_out.insert(format!("{word} in {parameter}"));
                    continue;
                }
                None => vec![name.into()],
            };
            items.extend(found.into_iter().map(|item| match item.strip_prefix('!') {
                _ if !is_exception => item,
                Some(plain) => plain.into(),
                None => format!("!{item}"),
            }));
        }
        items
    }

    /// The first word of each line of a file.
    fn keys_in(&mut self, path: &str) -> Vec<String> {
        self.text_of(path).lines().filter_map(|line| Some(words(line).next()?.into())).collect()
    }

    fn text_of(&mut self, path: &str) -> String {
        read_uncommented(path.as_ref()).unwrap_or_else(|_| {
            self.left_out.insert(format!("{path}, which cannot be read"));
            String::new()
        })
    }

    /// Adds a domain, unless it is a public suffix: Postfix makes `com` the `mydomain` of a host
    /// named example.com.
    fn add_domain(&mut self, name: &str) {
        let Ok(key) = Key::domain(name.trim_start_matches(['*', '.'])) else { return };
        let name = key.as_str();
        if !name.starts_with("localhost.") && Protected::new(&[]).protection_below(name).is_none() {
            self.domains.insert(name.into());
        }
    }
}
