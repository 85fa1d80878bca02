//! What the masks cost: at a start in a large repository, and when a masked file is replaced.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::launch::time_to_first_line;
use crate::{command, interleaved, output};

const ROUNDS: usize = 31;
const FILES: usize = 100_000;
const REPLACEMENTS: usize = 200;

pub fn report(home: &Path) -> Result<()> {
    for (name, tracked, untracked) in [("small", 10, 0), ("untracked", 10, FILES), ("large", FILES, 0)] {
        make_repository(&home.join(name), tracked, untracked)?;
    }
    let contenders = [
        ("no grant", "bulkhead run -- /usr/bin/echo"),
        ("10 tracked files", "bulkhead run --write small -- /usr/bin/echo"),
        ("10 tracked, 100,000 untracked", "bulkhead run --write untracked -- /usr/bin/echo"),
        ("100,000 tracked", "bulkhead run --write large -- /usr/bin/echo"),
        ("git reads the index of 10", "git -C small ls-files .npmrc"),
        ("git reads the index of 100,000", "git -C large ls-files .npmrc"),
    ];
    let medians = interleaved(&contenders, ROUNDS, |(_, line)| time_to_first_line(home, line))?;
    println!("Start of `echo` with a repository granted, to its line: medians of {ROUNDS} interleaved rounds");
    for ((name, _), median) in contenders.iter().zip(&medians) {
        println!("  {name:<36}{median:>7.2} ms");
    }
    let ratio = (medians[3] - medians[1]) / (medians[5] - medians[4]);
    println!("  the large index adds {ratio:.2} times what it adds to git");

    println!("For how long a server that polls can read a replaced `.env`: {REPLACEMENTS} replacements");
    for repository in ["small", "large"] {
        let mut windows = (0..REPLACEMENTS).map(|_| window(home, repository)).collect::<Result<Vec<_>>>()?;
        windows.sort_by(f64::total_cmp);
        let [median, high, longest] =
            [REPLACEMENTS / 2, REPLACEMENTS * 95 / 100, REPLACEMENTS - 1].map(|at| windows[at]);
        println!("  {repository:<12}median {median:.2} ms, 95% within {high:.2} ms, longest {longest:.2} ms");
    }
    Ok(())
}

/// It has a tracked `.npmrc`, for which the index has to be read, and an ignored `.env`.
fn make_repository(top: &Path, tracked: usize, untracked: usize) -> Result<()> {
    let fill = |folder: &str, count: usize| -> Result<()> {
        for number in 0..count {
            let folder = top.join(format!("{folder}/{}", number / 100));
            std::fs::create_dir_all(&folder)?;
            std::fs::write(folder.join(format!("file-{number}.txt")), "text")?;
        }
        Ok(())
    };
    fill("tracked", tracked)?;
    for (name, text) in [(".npmrc", "fund=false"), (".gitignore", ".env*"), (".env", "made-up")] {
        std::fs::write(top.join(name), text)?;
    }
    output(command(top, "git init --quiet"))?;
    output(command(top, "git add ."))?;
    fill("untracked", untracked)
}

/// In milliseconds, from the first time that the server finds the new file to the last.
fn window(home: &Path, repository: &str) -> Result<f64> {
    let (bench, secret) = (std::env::current_exe()?, home.join(repository).join(".env"));
    let line = format!("bulkhead run --write {repository} -- {} poll {}", bench.display(), secret.display());
    let mut server = command(home, &line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(server.stdout.take().context("no stdout")?).lines();
    lines.next().context("the server has not started")??;
    std::thread::sleep(Duration::from_millis(20));
    let draft = secret.with_file_name("draft");
    std::fs::write(&draft, "made-up")?;
    std::fs::rename(draft, &secret)?;
    let window = lines.next().context("the server has been ended")??.parse()?;
    ensure!(server.wait()?.success(), "the server has failed");
    Ok(window)
}

/// The server. It looks without opening the file, so that it is not ended. If it never sees the file, it prints 0.
pub fn poll(secret: &Path) -> Result<()> {
    writeln!(std::io::stdout(), "started")?;
    let (start, mut seen) = (Instant::now(), None::<(Instant, Instant)>);
    while start.elapsed() < Duration::from_millis(200) || seen.is_some() {
        let now = Instant::now();
        match seen {
            _ if secret.metadata()?.len() > 0 => seen = Some((seen.map_or(now, |(first, _)| first), now)),
            Some(_) => break,
            None => {}
        }
    }
    Ok(writeln!(std::io::stdout(), "{}", seen.map_or(0.0, |(first, last)| (last - first).as_secs_f64() * 1000.0))?)
}
