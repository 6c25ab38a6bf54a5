apiVersion: 1
providers:
  - name: coinfer
    type: file
    options: {path: /etc/coinfer}
