//! The `[http]` section.

use anyhow::{Context, Result};

use crate::address::Key;

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// The dotted names under which callers without a token reach the daemon.
    pub hosts: Vec<String>,
}

impl HttpSettings {
    /// Checks the section, and spells its names as a `Host` header does.
    pub(super) fn complete(&mut self) -> Result<()> {
        for host in &mut self.hosts {
            let name = Key::domain(host.trim()).ok().with_context(|| {
                format!("hosts: {host:?}: write a name such as mail.example.org, with no port")
            })?;
            *host = name.to_string();
        }
        Ok(())
    }
}
