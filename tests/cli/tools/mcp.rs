//! MCP servers, against one in the shell that counts its calls.

use super::*;

const SERVER: &str = r#"
count=0
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-03-26","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) result='{"tools":[]}' ;;
    *flood*) head -c 20000000 /dev/zero | tr '\0' x ;;
    *tools/call*)
        count=$((count + 1))
        result='{"content":[{"type":"resource","resource":{"uri":"a:b","text":"'$count$MY_SECRET'"}}]}' ;;
    *) continue ;;
    esac
    echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done
echo $count >> closed
"#;

fn dir_with_server(function: &str, call: &str) -> TestDir {
    let dir = dir_with_function(function, call, &[json!(0), json!(0), json!(0)]);
    dir.write("server.sh", SERVER);
    dir
}

#[test]
fn each_episode_has_a_server_of_its_own() {
    let dir = dir_with_server("{ mcp = ['sh', 'server.sh'] }", "f('count') ~ f('count')");
    assert_success(
        dir.command(&RUN_ARGS)
            .args(["--set", "train.steps=2"])
            .env("MY_SECRET", "hidden")
            .output()
            .unwrap(),
    );
    let turns = dir.open("run").turns;
    assert_eq!(
        Vec::from_iter(turns.iter().map(|turn| text(&turn["text"]))),
        ["12"; 6]
    );
    // Each could clean up, and so could the one that listed the tools.
    assert_eq!(dir.text("closed"), format!("0\n{}", "2\n".repeat(6)));
    assert_contains(
        &dir.fails(
            2,
            &[
                "check",
                "scenario.toml",
                "--set",
                "train.tasks_per_step=300",
            ],
        ),
        &["shared = true"],
    );
}

#[test]
fn each_sample_goes_on_from_the_state_above_it() {
    let dir = dir_with_server("{ mcp = ['sh', 'server.sh'] }", "f('count')");
    let run = dir.run("run", &["turns=[{ role = 'caller' }, { id = 'again', role = 'quiet', samples = 3, reward = 'number(f(\"count\"))' }]", "roles.quiet.script=x"]);
    assert_eq!(
        Vec::from_iter(run.turns.iter().filter_map(|turn| turn["reward"].as_f64())),
        [2.0; 9]
    );
}

#[test]
fn episodes_can_share_a_server() {
    let mut counts = replies(&dir_with_server(
        "{ mcp = ['sh', 'server.sh'], shared = true }",
        "f('count')",
    ));
    counts.sort();
    assert_eq!(counts, ["1", "2", "3"]);
}

#[test]
fn a_message_past_the_limit_is_refused() {
    let (status, message) = dir_with_server("{ mcp = ['sh', 'server.sh'] }", "f('flood')")
        .run_with_memory_cap(&RUN_ARGS);
    assert!(
        status == Some(1) && message.contains("over 16 MiB"),
        "{message}"
    );
}
