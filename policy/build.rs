//! Turns each file in `builtin/` into JSON, which a launch reads several times faster than TOML. A folder becomes
//! a list of its files. `profiles/` is built with this script too.

use std::path::PathBuf;

use serde_json::Value;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=builtin");
    let output = PathBuf::from(std::env::var("OUT_DIR")?);
    for entry in std::fs::read_dir("builtin")? {
        let path = entry?.path();
        let Some(name) = path.file_stem() else { continue };
        let data: Value = if path.is_dir() {
            let mut files = Vec::new();
            for entry in std::fs::read_dir(&path)? {
                files.push(entry?.path());
            }
            files.sort();
            files.iter().map(|file| bulkhead_settings::read::<Value>(file)).collect::<Result<_, _>>()?
        } else if path.extension().is_some_and(|it| it == "toml") {
            bulkhead_settings::read(&path)?
        } else {
            continue;
        };
        std::fs::write(output.join(name).with_extension("json"), data.to_string())?;
    }
    Ok(())
}
