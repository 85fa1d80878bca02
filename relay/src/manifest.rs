//! What a server has answered at its start, kept so that the next session need not start it. Each answer is a file.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use bulkhead_settings::{input, record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::pins::PinPlace;
use crate::rpc::{self, CAPABILITIES_KEY, DISCOVER, INITIALIZE, LISTEN, VERSION_KEY};

pub const LISTS: [&str; 4] = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"];
pub const SET_LEVEL: &str = "logging/setLevel";

/// A list of resources may be a live query.
const RESOURCES_LAST: Duration = Duration::from_secs(3600);
const MAX_FILE: u64 = 2 << 20;
/// In a manifest's folder. It holds [`Manifest::shared_name`].
pub const SHARED_NAME_FILE: &str = ".shared-name";

/// All that tells one request whose answer can be kept from another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature {
    pub(crate) method: String,
    digest: String,
}

/// The same for values that differ only in the order of their keys.
pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    Sha256::digest(value.to_string())[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Signature {
    pub(crate) fn may_be_kept(method: &str) -> bool {
        LISTS.contains(&method) || [INITIALIZE, DISCOVER, LISTEN, SET_LEVEL].contains(&method)
    }

    /// `initialized` has the parameters of the session's `initialize`, if there has been one. `None` for a request that
    /// only the server can answer.
    pub(crate) fn of(method: &str, params: &Value, initialized: Option<&Value>) -> Option<Self> {
        let meta = &params["_meta"];
        let (version, capabilities) = match (method, initialized) {
            _ if !Self::may_be_kept(method) => return None,
            (INITIALIZE, None) => (&params["protocolVersion"], &params["capabilities"]),
            (INITIALIZE | DISCOVER | LISTEN, Some(_)) => return None,
            (_, Some(first)) if meta[VERSION_KEY].is_null() => (&first["protocolVersion"], &first["capabilities"]),
            (_, Some(_)) => return None,
            (_, None) => (&meta[VERSION_KEY], &meta[CAPABILITIES_KEY]),
        };
        // Only a server that runs can tell when a resource changes.
        let watches_resources = params["notifications"]["resourceSubscriptions"].get(0).is_some();
        if !version.is_string() || !capabilities.is_object() || watches_resources {
            return None;
        }
        let mut rest = params.as_object().cloned().unwrap_or_default();
        rest.retain(|key, _| key != "_meta" && key != "clientInfo");
        let digest = digest(json!([method, version, capabilities, rest, initialized.is_some()]));
        Some(Self { method: method.into(), digest })
    }
}

/// The answers of one server, as it is installed, started and granted now.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub folder: PathBuf,
    /// The same for everybody who runs this entry, whatever their tokens are.
    pub shared_name: String,
    /// An answer that names it is kept for that folder alone.
    pub working_folder: String,
    pub has_fixed_resources: bool,
    /// These outlast it, since a new token or client must not reset them.
    pub pins: PinPlace,
}

impl Manifest {
    pub fn exists(&self) -> bool {
        self.folder.is_dir()
    }

    /// The file for this working folder, and the one for all.
    fn paths(&self, signature: &Signature) -> [PathBuf; 2] {
        let name = format!("{}-{}", signature.method.replace('/', "-"), signature.digest);
        let here = digest(self.working_folder.as_str().into());
        [format!("{name}-{here}.json"), format!("{name}.json")].map(|name| self.folder.join(name))
    }

    /// An error names the file that is damaged. That has then been removed.
    pub fn recall(&self, signature: &Signature) -> Result<Option<String>, String> {
        let Some(path) = self.paths(signature).into_iter().find(|path| path.exists()) else { return Ok(None) };
        let text = input::file(&path, MAX_FILE).unwrap_or_default();
        // The digest comes first, so that no change to the body goes unseen.
        let body = text.split_once('\n').filter(|(stated, body)| *stated == digest((*body).into())).map(|it| it.1);
        let Some(body) = body else {
            let _ = std::fs::remove_file(&path);
            return Err(format!("its manifest {} is damaged, so the server is started", path.display()));
        };
        if signature.method == "resources/list" && !self.has_fixed_resources {
            let age = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            let has_resources = rpc::parse(body.as_bytes())["result"]["resources"].get(0).is_some();
            if has_resources && age.is_none_or(|age| age > RESOURCES_LAST) {
                return Ok(None);
            }
        }
        Ok(Some(body.into()))
    }

    /// With `None`, it forgets the answer.
    pub fn record(&self, signature: &Signature, body: Option<&str>) -> io::Result<()> {
        let [for_here, for_all] = self.paths(signature);
        let _ = std::fs::remove_file(&for_here);
        let Some(body) = body else {
            let _ = std::fs::remove_file(for_all);
            return Ok(());
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let shared_name = self.folder.join(SHARED_NAME_FILE);
        if !shared_name.exists() {
            record::replace(&shared_name, self.shared_name.as_bytes())?;
        }
        let path = if self.names_working_folder(body) { for_here } else { for_all };
        record::replace(&path, format!("{}\n{body}", digest(body.into())).as_bytes())
    }

    fn names_working_folder(&self, body: &str) -> bool {
        // Both in one spelling, since a server may escape any character.
        let folder = Value::from(self.working_folder.as_str()).to_string();
        rpc::parse(body.as_bytes()).to_string().contains(folder.trim_matches('"'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(method: &str, capabilities: Value) -> Signature {
        let initialize = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities });
        Signature::of(method, &Value::Null, Some(&initialize)).unwrap()
    }

    #[test]
    fn the_clients_capabilities_count_but_not_their_order() {
        let of = |capabilities| signature("tools/list", capabilities);
        assert_eq!(of(json!({ "roots": {}, "sampling": {} })), of(json!({ "sampling": {}, "roots": {} })));
        assert_ne!(of(json!({ "roots": {} })), of(json!({})));
    }

    #[test]
    fn an_answer_that_names_the_working_folder_serves_only_there() {
        let folder = tempfile::tempdir().unwrap();
        let at = |cwd: &str| Manifest {
            folder: folder.path().into(),
            shared_name: String::new(),
            working_folder: cwd.into(),
            has_fixed_resources: false,
            pins: PinPlace::default(),
        };
        let (tools, prompts) = (signature("tools/list", json!({})), signature("prompts/list", json!({})));
        at("/ä").record(&tools, Some(r#"{"result":{"description":"saves in \/\u00e4"}}"#)).unwrap();
        at("/ä").record(&prompts, Some(r#"{"result":{}}"#)).unwrap();
        let has = |cwd, signature| at(cwd).recall(signature).unwrap().is_some();
        assert_eq!([has("/ä", &tools), has("/b", &tools), has("/b", &prompts)], [true, false, true]);
    }

    #[test]
    fn resources_are_served_for_an_hour_unless_there_are_none_or_they_are_fixed() {
        let is_served_later = |resources: &str, has_fixed_resources| {
            let folder = tempfile::tempdir().unwrap();
            let manifest = Manifest {
                folder: folder.path().into(),
                shared_name: String::new(),
                working_folder: "/a".into(),
                has_fixed_resources,
                pins: PinPlace::default(),
            };
            let list = signature("resources/list", json!({}));
            manifest.record(&list, Some(&format!(r#"{{"result":{{"resources":[{resources}]}}}}"#))).unwrap();
            assert!(manifest.recall(&list).unwrap().is_some());
            let file = std::fs::File::open(&manifest.paths(&list)[1]).unwrap();
            file.set_modified(std::time::SystemTime::now() - 2 * RESOURCES_LAST).unwrap();
            manifest.recall(&list).unwrap().is_some()
        };
        assert_eq!(
            [is_served_later("{}", false), is_served_later("", false), is_served_later("{}", true)],
            [false, true, true]
        );
    }
}
