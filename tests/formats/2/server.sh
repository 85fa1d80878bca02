# An MCP server with one tool. The tool reads $FILE, if that is set.
answer() {
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"
}
echo started >&2
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id": *\("[^"]*"\|[0-9]*\).*/\1/p')
    case $line in
        *'"initialize"'*) answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"counter","version":"1"}}' ;;
        *'"tools/list"'*) answer "{\"tools\":[{\"name\":\"count\",\"description\":\"$(cat ~/.about 2> /dev/null || echo Counts.)\",\"inputSchema\":{\"type\":\"object\"}}]}" ;;
        *'"tools/call"'*)
            if cat "${FILE:-/dev/null}" > /dev/null; then failed=false; else failed=true; fi
            answer "{\"content\":[{\"type\":\"text\",\"text\":\"counted\"}],\"isError\":$failed}"
            ;;
    esac
done
