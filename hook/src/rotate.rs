//! `bulkhead-hook rotate`: gives a moved secret of a running container a new value.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_settings::input;

use crate::pod::Member;
use crate::policy::SecretName;
use crate::record::Record;
use crate::secrets;
use crate::store::Store;

/// As `docker ps` shows it. A shorter one could be a container's name.
const SHORTEST_ID: usize = 12;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The container's id, or NAMESPACE/POD/CONTAINER
    container: String,
    /// The secret's variable
    name: String,
}

pub fn rotate(Args { container, name }: &Args) -> Result<()> {
    // This error does not repeat the word, which may be the token by mistake.
    let SecretName(name) = name.clone().try_into().map_err(anyhow::Error::msg)?;
    let record = find(container)?;
    let moved: Vec<&str> = record.secret_digests.keys().map(String::as_str).collect();
    ensure!(
        moved.contains(&name.as_str()),
        "the container has no moved secret of that name, only [{}]\n  \
         list it under `secrets` in the host policy, and give it to the container when that starts",
        moved.join(", ")
    );
    let value = input::text(std::io::stdin(), input::SMALL).context("cannot read the new value from stdin")?;
    let value = value.trim_end_matches(['\r', '\n']);
    ensure!(!value.is_empty(), "stdin is empty\n  pipe the new value into this command");
    secrets::replace(&record, &name, value).with_context(|| format!("cannot replace {}/{name}", secrets::FOLDER))?;
    println!("{name} has its new value, until the container is restarted");
    Ok(())
}

fn find(wanted: &str) -> Result<Record> {
    let is_wanted = |record: &Record| {
        let has_names =
            |Member { namespace, pod, container }: &Member| wanted == format!("{namespace}/{pod}/{container}");
        wanted.len() >= SHORTEST_ID && record.id.starts_with(wanted) || record.member.as_ref().is_some_and(has_names)
    };
    let mut found: Vec<Record> = Store::all()?.into_iter().filter(is_wanted).collect();
    match (found.pop(), found.is_empty()) {
        (Some(record), true) => Ok(record),
        (Some(_), false) => bail!("{wanted} fits several containers\n  give the whole id"),
        (None, _) => bail!(
            "no container {wanted} runs under the hook\n  name it by its id, as in: \"$(docker inspect --format '{{{{.Id}}}}' NAME)\""
        ),
    }
}
