mod grantee;
mod page;

use std::path::Path;

use anyhow::{Result, ensure};
use bulkhead_policy::{Grantee, OPEN_PAGE, Permission, ServerName};
use bulkhead_profiles::{Dirs, check_approval, is_protected, policy};
use bulkhead_supervisor::stderr;
use serde_json::{Value, json};

use crate::approvals::file::{self, Answer};
use crate::approvals::requests::{self, Request};
use crate::approvals::words;
use crate::live::{self, Permissions};
use crate::{output, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A server that runs, has an open request, or is in one of your configs [default: go through the open requests]
    #[arg(value_name = "NAME")]
    name: Option<ServerName>,
    #[command(flatten)]
    permissions: Permissions,
    /// Open, once, the page of this origin that the server wants your browser to show, and forward its callback's port
    #[arg(long, value_name = "ORIGIN[+PORT]")]
    open: Option<String>,
    /// Let it hold in every project, even if it is for the project, a private address or an entry that is not trusted
    #[arg(long)]
    everywhere: bool,
    /// Do not ask for confirmation
    #[arg(long, requires = "name")]
    yes: bool,
    /// Print JSON. With nothing to allow, list the open requests
    #[arg(long)]
    json: bool,
}

/// The status is 1 if the user has said no.
pub fn execute(args: &Args) -> Result<u8> {
    let dirs = Dirs::find()?;
    let mut permissions = args.permissions.all(&dirs)?;
    if let Some(origin) = &args.open {
        ensure!(permissions.is_empty(), "--open goes with no other grant\n  run a command for each");
        permissions.push(Permission::new(OPEN_PAGE, origin));
    }
    if permissions.is_empty() {
        // A server can add a request at any moment, so none is approved unseen.
        ensure!(
            !args.yes,
            "--yes takes the grant that it is for\n  `bulkhead allow --json` lists each request's command"
        );
        return go_through_requests(args, &dirs).map(|()| 0);
    }
    let Some(name) = &args.name else { anyhow::bail!("it takes a server's name\n  `bulkhead status` lists them") };
    let grantee = grantee::find(name, &permissions, &dirs)?;
    check(&grantee, &permissions, &dirs)?;
    if !args.yes {
        ensure!(
            terminal::is_at_hand(),
            "only the user may allow this, and there is no terminal to ask at\n  run this same command in a terminal"
        );
        show(&grantee, &permissions, args, &dirs);
        if !terminal::confirm("Allow it?")? {
            return Ok(1);
        }
    }
    let result = allow(&grantee, &permissions, args, &dirs)?;
    if args.json {
        output::print_json(&json!({ "version": 1, "allowed": [result] }))?;
    }
    Ok(0)
}

/// A page has been judged when the server asked for it.
fn check(grantee: &Grantee, permissions: &[Permission], dirs: &Dirs) -> Result<()> {
    for permission in permissions.iter().filter(|permission| permission.key != OPEN_PAGE) {
        check_approval(grantee, permission, dirs)?;
    }
    Ok(())
}

fn scope<'a>(grantee: &'a Grantee, permission: &Permission, args: &Args) -> Option<&'a Path> {
    if args.everywhere || permission.key == OPEN_PAGE { None } else { grantee.usual_scope(permission) }
}

fn described(grantee: &Grantee, permission: &Permission, args: &Args) -> String {
    let place = match scope(grantee, permission, args) {
        Some(folder) => format!(", when its client works in {}", folder.display()),
        None if permission.key == "project" => ", and any other that its client works in".into(),
        None => String::new(),
    };
    words::permission(permission, grantee) + &place
}

fn show(grantee: &Grantee, permissions: &[Permission], args: &Args, dirs: &Dirs) {
    let mut text = format!("this lets {grantee}");
    for permission in permissions {
        text += &format!("\n  {}", described(grantee, permission, args));
        let is_sensitive = |path: &Path| is_protected(path, &dirs.home) || dirs.home.starts_with(path);
        if permission.key != "hide" && permission.path().is_some_and(is_sensitive) {
            text += ", WHICH MAY HOLD SECRETS";
        }
    }
    let approvals = policy::load_approvals(dirs).unwrap_or_default();
    for denied in approvals.all.iter().filter(|it| it.holds_for(grantee)).flat_map(|it| it.denied()) {
        if permissions.iter().any(|permission| permission.covers(&denied)) {
            text += &format!("\n  that takes back your no to letting it {}", words::permission(&denied, grantee));
        }
    }
    if permissions.iter().any(|permission| scope(grantee, permission, args).is_some()) {
        text += "\n  to have it hold in every project, add --everywhere";
    }
    stderr::say(&text);
}

fn allow(grantee: &Grantee, permissions: &[Permission], args: &Args, dirs: &Dirs) -> Result<Value> {
    if let [permission] = permissions
        && permission.key == OPEN_PAGE
    {
        page::open(grantee, &permission.value, dirs)?;
        let effect = live::Effect { applied: 1, ..live::Effect::default() };
        return Ok(json!({ "server": grantee, "permissions": permissions, "running": effect }));
    }
    let mut in_order: Vec<&Permission> = permissions.iter().collect();
    // So that no failure leaves a grant without what it was to hide.
    in_order.sort_by_key(|permission| permission.key != "hide");
    for permission in in_order {
        file::record(grantee, permission, Answer::Allowed, scope(grantee, permission, args), dirs)?;
    }
    let effect = live::apply(&grantee.name, None, dirs)?;
    if !args.json {
        for permission in permissions {
            output::print(&format!("{} may {}", grantee.name, described(grantee, permission, args)))?;
        }
    }
    effect.tell(&grantee.name, permissions, args.json)?;
    let listed = |it: &Permission| json!({ "key": it.key, "value": it.value, "only_in": scope(grantee, it, args) });
    let permissions: Vec<Value> = permissions.iter().map(listed).collect();
    Ok(json!({ "server": grantee, "permissions": permissions, "running": effect }))
}

fn go_through_requests(args: &Args, dirs: &Dirs) -> Result<()> {
    let is_wanted = |request: &Request| args.name.as_ref().is_none_or(|name| request.grantee.name == *name);
    let open: Vec<Request> = requests::all(dirs).into_iter().filter(is_wanted).collect();
    if args.json {
        return output::print_json(
            &json!({ "version": 1, "requests": open.iter().map(Request::as_json).collect::<Vec<_>>() }),
        );
    }
    if open.is_empty() {
        return output::print("No request is open.");
    }
    for request in &open {
        let (Request { grantee, offer, .. }, Some(grant)) = (request, request.permission()) else { continue };
        if !terminal::is_at_hand() {
            output::print(&format!("{grantee} asks to {}\n  {}", request.grant(), offer.command(&grantee.name)))?;
            continue;
        }
        show(grantee, &offer.permissions, args, dirs);
        let answer = terminal::ask("Allow it? [y]es, [d]eny for good, or Enter to decide later:")?;
        if ["y", "yes"].contains(&answer.as_str()) {
            if let Some(missing) = &offer.missing {
                file::make(missing)?;
            }
            check(grantee, &offer.permissions, dirs)?;
            allow(grantee, &offer.permissions, args, dirs)?;
        } else if ["d", "deny"].contains(&answer.as_str()) && grant.key == OPEN_PAGE {
            request.close(dirs);
        } else if ["d", "deny"].contains(&answer.as_str()) {
            file::record(grantee, grant, Answer::Denied, scope(grantee, grant, args), dirs)?;
            live::apply(&grantee.name, None, dirs)?;
            let undo = offer.command(&grantee.name);
            output::print(&format!(
                "{} is denied that, and you will not be asked again\n  to undo that, run: {undo}",
                grantee.name
            ))?;
        }
    }
    Ok(())
}
