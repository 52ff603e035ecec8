//! Finding the site's own domains and networks in its mail server's settings.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use regex::Regex;

use crate::address::{Key, Protected};
use crate::cli::mta::postfix::{Postfix, words};
use crate::cli::mta::{Mta, SHORTEST_OWN_PREFIX, read_uncommented};
use crate::entry::Conditions;

const DOMAIN_PARAMETERS: [&str; 5] = [
    "mydomain",
    "mydestination",
    "relay_domains",
    "virtual_alias_domains",
    "virtual_mailbox_domains",
];
/// Tables whose text lies at the path that names them.
const TEXT_TABLES: [&str; 6] = ["hash:", "btree:", "lmdb:", "cdb:", "dbm:", "texthash:"];

#[derive(Default)]
pub struct Survey {
    pub domains: BTreeSet<String>,
    pub networks: Vec<IpNet>,
    /// What the administrator may want to add by hand.
    pub left_out: BTreeSet<String>,
}

impl Survey {
    pub fn of_postfix(postfix: &Postfix) -> Self {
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
                    && !excluded
                        .iter()
                        .any(|hole: &IpNet| network.contains(hole) || hole.contains(network))
            };
            match network {
                Some(network) if item.starts_with('!') => excluded.push(network),
                Some(network) if is_usable(&network) => survey.networks.push(network),
                _ => _ = survey.left_out.insert(format!("{item} in mynetworks")),
            }
        }
        survey
    }

    /// The other servers have no list of networks that is as plain to read, so only domains count.
    pub fn of_text(mta: Mta, config: &Path) -> Result<Self> {
        let text = read_uncommented(config)?;
        let lists = match mta {
            Mta::Exim => {
                r"(?m)^(?:domainlist\s+(?:local|relay_to)_domains|MAIN_(?:LOCAL|RELAY_TO)_DOMAINS)\s*=(.*)"
            }
            Mta::Opensmtpd => r"(?m)^match\b.*\bfor\s+domain\s+(\{[^}]*\}|\S+)",
            Mta::Sendmail | Mta::Postfix => r"(?m)^[CF]w(.*)",
        };
        let mut survey = Self::default();
        for list in Regex::new(lists)?.captures_iter(&text) {
            for word in list[1].split([' ', '\t', ':', ';', ',', '"', '{', '}']) {
                match word.starts_with('/') {
                    true => survey.keys_in(word).iter().for_each(|key| survey.add_domain(key)),
                    false => survey.add_domain(word),
                }
            }
        }
        Ok(survey)
    }

    /// With the content of files and text tables in place of their names.
    fn items(&mut self, postfix: &Postfix, parameter: &str) -> Vec<String> {
        let mut items = Vec::new();
        for word in words(postfix.get(parameter)) {
            let word = word.trim_start_matches("proxy:");
            let path = TEXT_TABLES.iter().find_map(|kind| word.strip_prefix(kind)).unwrap_or(word);
            if path.starts_with('/') {
                items.extend(self.keys_in(path));
            } else if word.contains(':') && !word.contains('[') {
                self.left_out.insert(format!("{word} in {parameter}"));
            } else {
                items.push(word.into());
            }
        }
        items
    }

    fn keys_in(&mut self, path: &str) -> Vec<String> {
        let Ok(text) = read_uncommented(path.as_ref()) else {
            self.left_out.insert(format!("{path}, which cannot be read"));
            return Vec::new();
        };
        text.lines().filter_map(|line| Some(words(line).next()?.into())).collect()
    }

    /// Postfix makes `com` the `mydomain` of a host named example.com, so suffixes are left out.
    fn add_domain(&mut self, name: &str) {
        let Ok(key) = Key::domain(name.trim_start_matches(['*', '.'])) else { return };
        let name = key.as_str();
        if !name.starts_with("localhost.") && Protected::new(&[]).shield_below(name).is_none() {
            self.domains.insert(name.into());
        }
    }
}
