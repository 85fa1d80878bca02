//! Turns each file in `builtin/` into JSON, which a launch reads several times faster than TOML. `profiles/`
//! is built with this script too.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=builtin");
    let output = PathBuf::from(std::env::var("OUT_DIR")?);
    for entry in std::fs::read_dir("builtin")? {
        let path = entry?.path();
        let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) else { continue };
        let data: serde_json::Value = bulkhead_settings::read(&path)?;
        std::fs::write(output.join(name).with_extension("json"), data.to_string())?;
    }
    Ok(())
}
