<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>etl-ledger</groupId>
  <artifactId>openlineage-spark</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>io.openlineage</groupId>
      <artifactId>openlineage-spark_2.13</artifactId>
      <version>1.53.0</version>
    </dependency>
  </dependencies>
</project>
