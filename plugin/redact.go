package plugin

import (
	"regexp"
	"strings"
)

// urlFlags are the connection flags whose value can begin with USER:PASSWORD@.
var urlFlags = []string{"server", "proxy-url"}

// removeUserInfo removes USER:PASSWORD@ from an address. It does not parse the address,
// because the scheme is optional and an unescaped password can contain any character.
func removeUserInfo(address string) string {
	end := strings.LastIndex(address, "@")
	return regexp.MustCompile(`^\w+://`).FindString(address[:end+1]) + address[end+1:]
}

// redactURLs removes the user info from the addresses that an error message of client-go quotes.
// The rest of such a message is dropped, because url.Parse repeats the fragment that it rejects.
func redactURLs(message string) string {
	quoted := regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	for _, span := range quoted.FindAllStringIndex(message, -1) {
		address := message[span[0]+1 : span[1]-1]
		if strings.Contains(address, "@") && strings.Contains(address, ":") {
			return message[:span[0]] + `"` + removeUserInfo(address) +
				`" (credentials omitted; percent-encode their special characters)`
		}
	}
	return message
}
