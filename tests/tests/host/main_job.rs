use bulkhead_tests::scenarios::{self, filesystem_client, write_file_call};
use bulkhead_tests::{Shell, World};

#[test]
fn all_seven_attacks_succeed_bare_and_none_sandboxed() {
    World::each_user(|world| scenarios::seven_attacks(world));
}

#[test]
fn the_real_filesystem_server_writes_a_file() {
    World::each_user(|world| {
        world.sh(&filesystem_client(&world.mcp(), &write_file_call("a.txt"), "~/notes")).ok();
        assert_eq!(world.sh("cat notes/a.txt; echo; stat -c %u notes/a.txt").ok(), format!("written\n{}", world.uid));
        assert_eq!(world.audit_log()[0]["server"], "server-filesystem");
    });
}

#[test]
fn limits_are_met_while_a_neighbour_answers() {
    World::each_user(|world| scenarios::limits_spare_a_neighbour(world));
}
