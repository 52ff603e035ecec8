//! Reading a Postfix set-up, through `postconf` so that defaults and `$names` are Postfix's own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::config::Socket;

pub struct Postfix {
    parameters: HashMap<String, String>,
    /// The `-o` options of `master.cf`, by `service/type/parameter`.
    overrides: HashMap<String, String>,
    /// The services that run smtpd.
    pub services: Vec<Service>,
}

pub struct Service {
    /// As `postconf` writes it, such as `smtp/inet`.
    pub name: String,
    pub is_chrooted: bool,
}

impl Service {
    /// Whether mail from other sites arrives here, directly or behind postscreen.
    pub fn is_port_25(&self) -> bool {
        let port = self.name.rsplit(':').next().unwrap_or_default();
        matches!(port, "smtp/inet" | "25/inet") || port.ends_with("/pass")
    }
}

/// The items of a Postfix list.
pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t']).filter(|word| !word.is_empty())
}

fn postconf(folder: &Path, flags: &str) -> Result<HashMap<String, String>> {
    // An ordinary user's PATH lacks sbin.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/usr/local/sbin";
    let output =
        Command::new("postconf").env("PATH", path).arg("-c").arg(folder).arg(flags).output();
    let output = output.context("cannot run postconf")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    let text = String::from_utf8_lossy(&output.stdout);
    let pairs = text.lines().filter_map(|line| line.split_once(" ="));
    Ok(pairs.map(|(name, value)| (name.into(), value.trim().into())).collect())
}

impl Postfix {
    /// Reads the set-up. `config` is `main.cf` or its folder.
    pub fn read(config: &Path) -> Result<Self> {
        let config = std::path::absolute(config)?;
        let folder = config.parent().filter(|_| !config.is_dir()).unwrap_or(&config);
        let (parameters, fields) = (postconf(folder, "-x")?, postconf(folder, "-F")?);
        let level = parameters.get("compatibility_level");
        let chroots_by_default = level.is_some_and(|level| level == "0");
        let smtpd = |(field, command): (&String, &String)| {
            let name = field
                .strip_suffix("/command")
                .filter(|_| words(command).next() == Some("smtpd"))?;
            let chroot = fields.get(&format!("{name}/chroot"))?;
            let is_chrooted = chroot == "y" || chroot == "-" && chroots_by_default;
            Some(Service { name: name.into(), is_chrooted })
        };
        let mut services: Vec<_> = fields.iter().filter_map(smtpd).collect();
        services.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self { parameters, overrides: postconf(folder, "-Px")?, services })
    }

    pub fn get(&self, parameter: &str) -> &str {
        self.parameters.get(parameter).map_or("", String::as_str)
    }

    /// The value of an `-o` in `master.cf`.
    pub fn overridden(&self, service: &Service, parameter: &str) -> Option<&str> {
        self.overrides.get(&format!("{}/{parameter}", service.name)).map(String::as_str)
    }

    pub fn get_for(&self, service: &Service, parameter: &str) -> &str {
        self.overridden(service, parameter).unwrap_or(self.get(parameter))
    }

    pub fn queue(&self) -> &Path {
        Path::new(self.get("queue_directory"))
    }

    /// The file that a service opens for a path in `main.cf`.
    pub fn resolve(&self, service: &Service, path: &Path) -> PathBuf {
        self.queue()
            .join(path.strip_prefix("/").ok().filter(|_| service.is_chrooted).unwrap_or(path))
    }

    /// How `main.cf` must name one of our sockets.
    pub fn spell(&self, socket: &Socket) -> Result<Socket> {
        let Socket::Unix(path) = socket else { return Ok(socket.clone()) };
        // A relative path starts at the queue, with a chroot or without.
        if let Ok(inside) = path.strip_prefix(self.queue()) {
            return Ok(Socket::Unix(inside.into()));
        }
        ensure!(
            !self.services.iter().any(|service| service.is_chrooted),
            "Postfix runs smtpd in a chroot, from which {} cannot be reached; use unix:{} or an inet socket",
            path.display(),
            self.queue().join("bloomgate/milter.sock").display()
        );
        Ok(socket.clone())
    }
}
